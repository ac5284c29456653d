import pytest

from kubedevice.cdi.host import check_host
from kubedevice.cdi.merge import Injection
from kubedevice.cdi.spec import CdiError, Hook, Mount


@pytest.mark.parametrize(
    "injection",
    [
        Injection(mounts=(Mount("/absent", "/m", ("rbind",)),)),
        Injection(mounts=(Mount("/absent", "/m", type="bind"),)),
        Injection(hooks=(Hook("createContainer", "/absent"),)),
    ],
)
def test_what_the_host_lacks_is_an_error(injection):
    with pytest.raises(CdiError, match=r"/absent, .* cannot be found on the host"):
        check_host(injection)


def test_other_mounts_and_later_hooks_need_nothing_of_the_host():
    check_host(Injection(mounts=(Mount("tmpfs", "/m", type="tmpfs"),), hooks=(Hook("startContainer", "/absent"),)))
