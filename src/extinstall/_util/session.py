"""Tell the variables that say who is logged in, where and how, from those that may be settings for a build."""

from __future__ import annotations

import re
from typing import Mapping

#: They say how programs talk, where they keep files, or where they look for things. What is found there counts instead.
_INCIDENTAL = (
    r"_|PWD|OLDPWD|SHLVL|SHELL|HOME|PATH|TE?MP(DIR)?|XDG_\w+|LD_PRELOAD|PS\d|IFS|EXTINSTALL_\w+|S?CCACHE_\w+"
    r"|LANG(UAGE)?|LC_\w+|TERM\w*|COLUMNS|LINES|\w*COLOU?R\w*|NINJA_STATUS|MAX_JOBS|CMAKE_BUILD_PARALLEL_LEVEL"
    r"|PYTHON(PATH|UNBUFFERED|DONTWRITEBYTECODE|WARNINGS|IOENCODING|USERBASE)|PIP_\w+|UV(_\w+)?|_PYPROJECT_HOOKS_\w+"
    r"|VIRTUAL_ENV\w*|PYENV_\w+"
)
#: They differ between logins, hosts, jobs and the ranks of one job.
_OF_THE_SESSION = (
    r"USER(NAME)?|LOGNAME|HOST(NAME)?|MAIL|DISPLAY|EDITOR|VISUAL|PAGER|LESS\w*|TZ|WINDOW\w*|STY|MOTD_SHOWN|_\w+"
    r"|(SSH|SUDO|DBUS|TMUX|VSCODE|JPY|GPG|KRB5|BASH|ZSH|HIST|PROMPT|LMOD|GIT|PRE_COMMIT|PYTEST|KUBERNETES)\w*"
    r"|(?i:(https?|ftp|all|no)_proxy)|LD_LIBRARY_PATH|MANPATH|INFOPATH|CONDA_(SHLVL|PREFIX_\d+|PROMPT_MODIFIER)"
    r"|(SLURMD?|SRUN|PBS|LSB|OMPI|OPAL|PMIX?|HYDRA|TORCHELASTIC|NCCL|GITHUB|RUNNER|CI)_\w+|OMP_NUM_THREADS"
    r"|((LOCAL|GROUP|ROLE|NODE)_)?(RANK|WORLD_SIZE)|ROLE_NAME|MASTER_(ADDR|PORT)|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
)


def is_incidental(name: str) -> bool:
    """Whether the variable never counts as an input of a build."""
    return re.fullmatch(_INCIDENTAL, name) is not None


def is_setting(name: str) -> bool:
    """Whether the variable counts even if the project's own code did not ask for it by name."""
    return not is_incidental(name) and re.fullmatch(_OF_THE_SESSION, name) is None


def settings_in(environ: Mapping[str, str]) -> list[str]:
    return sorted(filter(is_setting, environ))
