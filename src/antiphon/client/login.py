"""Logging in by running the agent's own command on the user's terminal (AUTH-3)."""

from __future__ import annotations

import asyncio
import re
import subprocess
from typing import Final

from antiphon.client.targets import Program
from antiphon.protocol import v2
from antiphon.protocol.errors import NotSupported, RequestError
from antiphon.transport.process import describe_exit, launchable

# SEC-6: these change what is loaded, where traffic goes or whom it trusts.
_SENSITIVE: Final = (
    r"(?i)PATH(EXT)?|COMSPEC|BASH_ENV|(LD_|DYLD_|PYTHON|NODE_|SSL_|PERL|RUBY).*"
    r"|.*_PROXY|.*CA_(BUNDLE|CERTS)"
)


async def log_in_on_terminal(program: Program, method: v2.TerminalLogin) -> None:
    changes = {variable.name: variable.value for variable in method.env or ()}
    for name, value in changes.items():
        if re.fullmatch(_SENSITIVE, name) and program.env.get(name) != value:
            raise NotSupported(f"The login wants to set {name!r}; to agree, pass it in env=")
    command = launchable([*program.command, *(method.args or ())], program.env, program.cwd)
    env = {**program.env, **changes}
    login = subprocess.Popen(command, cwd=program.cwd, env=env)  # in our group, for the terminal
    try:
        status = await asyncio.to_thread(login.wait)
    finally:
        login.terminate()  # if cancelled: it would keep the keyboard, and the loop from closing
    if status:
        raise RequestError.auth_required(f"The login {describe_exit(status)}")
