-- objects.sqlite in a data directory of format 1.
PRAGMA application_id = 1801741686;
PRAGMA user_version = 1;
CREATE TABLE objects (resource TEXT, namespace TEXT, name TEXT, json BLOB, PRIMARY KEY (resource, namespace, name));
CREATE TABLE revision (number INTEGER);
INSERT INTO revision VALUES (7);
INSERT INTO objects VALUES ('v1/namespaces', '', 'default', CAST('{"kind":"Namespace","apiVersion":"v1",
  "metadata":{"name":"default","uid":"1","resourceVersion":"1"},"status":{"phase":"Active"}}' AS BLOB));
INSERT INTO objects VALUES ('resource.k8s.io/v1/resourceclaims', 'default', 'sample', CAST('{"kind":"ResourceClaim",
  "apiVersion":"resource.k8s.io/v1","metadata":{"name":"sample","namespace":"default","uid":"2","resourceVersion":"5"},
  "spec":{"devices":{"requests":[{"name":"die","exactly":{"deviceClassName":"dice.example.com",
  "allocationMode":"ExactCount","count":1}}]}},"status":{}}' AS BLOB));
