"""The types of the kinds in `custom_kinds.CUSTOM_KINDS`. Import a module only once its objects are met."""
