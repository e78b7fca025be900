import pytest

from extinstall.toolchain.activate import script_name


@pytest.mark.parametrize("command", ["g++", "/opt/bin/g++ -pipe", "ccache g++", "g++ -pthread -B /opt/compiler_compat"])
def test_a_wrapper_has_the_name_of_the_compiler(command):
    assert script_name(command.split()) == "g++"
