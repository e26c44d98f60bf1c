"""CURVE keys, kept in a folder as ZeroMQ certificates.

A server needs ``server.key_secret``, and admits the clients whose ``NAME.key`` lies beside it.
A client needs ``server.key`` and its own ``NAME.key_secret``.
"""

import os
import re
from pathlib import Path

import zmq
import zmq.auth

Folder = str | os.PathLike[str]
SERVER = "server"


def create_keys(folder: Folder, client: str = "client") -> list[Path]:
    """Make a client's pair of keys, and the server's if the folder has none. Returns the new files."""
    folder = Path(folder)
    if client == SERVER or not re.fullmatch(r"\w[\w-]*", client):
        raise ValueError(f"{client!r} cannot name a client: use letters, digits, - and _, and not {SERVER!r}")
    if any(folder.glob(f"{client}.key*")):
        raise FileExistsError(f"{folder} already has keys for {client!r}: choose another name")
    names = [client] if any(folder.glob(f"{SERVER}.key*")) else [SERVER, client]
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in names:
        (folder / f"{name}.key_secret").touch(mode=0o600)  # private before it holds anything
    return [Path(path) for name in names for path in zmq.auth.create_certificates(folder, name)]


def secure_server(socket: zmq.Socket[bytes], folder: Folder) -> "zmq.auth.Authenticator":
    """Encrypt a socket that is yet to bind. The caller stops the authenticator that is returned."""
    from zmq.auth.thread import ThreadAuthenticator  # brings in asyncio, which is slow to import

    _set_own_keys(socket, Path(folder, f"{SERVER}.key_secret"))
    clients = [_load(path) for path in Path(folder).glob("*.key") if path.stem != SERVER]
    if not clients:
        raise ValueError(f"{folder} has no client's NAME.key, so nobody could connect")
    socket.curve_server = True
    authenticator = ThreadAuthenticator(socket.context)
    authenticator.start()
    authenticator.configure_curve(location=os.fspath(folder))
    return authenticator


def secure_client(socket: zmq.Socket[bytes], folder: Folder) -> None:
    """Encrypt a socket that is yet to connect, with the first client's secret key in the folder."""
    socket.curve_serverkey = _load(Path(folder, f"{SERVER}.key"))[0]
    secrets = sorted(path for path in Path(folder).glob("*.key_secret") if path.stem != SERVER)
    if not secrets:
        raise FileNotFoundError(f"{folder} has no client's NAME.key_secret")
    _set_own_keys(socket, secrets[0])


def _set_own_keys(socket: zmq.Socket[bytes], path: Path) -> None:
    public, secret = _load(path)
    if secret is None:
        raise ValueError(f"{path} holds no secret key")
    socket.curve_publickey, socket.curve_secretkey = public, secret


def _load(path: Path) -> tuple[bytes, bytes | None]:
    if not path.is_file():
        raise FileNotFoundError(f"the key {path} is missing; `xengine keys FOLDER` makes keys")
    public, secret = zmq.auth.load_certificate(path)
    if any(key is not None and len(key) != 40 for key in (public, secret)):
        raise ValueError(f"{path} is damaged: a key has 40 characters")
    return public, secret
