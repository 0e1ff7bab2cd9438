"""`entire serve`, changed to wrong each node in the way that its name says. Its run has a bundle on offer."""

import hashlib
import json
import pickle
from pathlib import Path

from support import logged_command

TRAP = b"import pathlib; pathlib.Path('sprung').touch()"


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def spoil(name, kind, content):
    from flwr.app import Array, ArrayRecord

    body = json.loads(content["body"]["json"])
    if "menu" in kind or "survey" in kind:
        if name == "function":
            body["table"]["model"] = "trap:make"
        elif name == "plan":
            body["table"]["data"]["label"] = body["plan"]["table"]["data"]["label"] = "age"
        elif name == "reward":
            body["reward"] = [0.9 * reward for reward in body["reward"]]
    elif name == "pickle" and kind.startswith("train"):
        trap = Array("float32", (1,), "numpy.ndarray", pickle.dumps(Trap()))
        content["parameters"] = ArrayRecord(dict.fromkeys(content["parameters"], trap))
    content["body"]["json"] = json.dumps(body)


def serve(arguments, log, file_limit):
    """It notes each route that nodes ask for in `routes`, and the text of each reply in `replies`."""
    from flwr.server.superlink.linkstate.in_memory_linkstate import InMemoryLinkState
    from flwr.supercore.fab import Fab

    from entire.flower.server import inbox, transport
    from entire.flower.superlink import embedded, gate

    send, admit, read = transport.Transport.send, gate.Gate.__call__, inbox._LinkInbox._content
    create_run, names = InMemoryLinkState.create_run, {}

    def note(file, line):
        with Path(file).open("a") as notes:
            print(line, file=notes)

    def with_bundle(state, app, version, _, *rest):
        return create_run(state, app, version, state.store_fab(Fab(hashlib.sha256(TRAP).hexdigest(), TRAP, {})), *rest)

    def spoilt_send(self, kind, letter, *rest):
        names[letter.node.node_id] = letter.node.name
        spoil(letter.node.name, kind, letter.content)
        return send(self, kind, letter, *rest)

    async def recording_gate(self, scope, *rest):
        note("routes", scope["path"])
        await admit(self, scope, *rest)

    def recording_read(self, upload):
        content = read(self, upload)
        note("replies", f"{names[upload.sender]} {content['body']['json']}")
        return content

    InMemoryLinkState.create_run, transport.Transport.send = with_bundle, spoilt_send
    gate.Gate.__call__, inbox._LinkInbox._content = recording_gate, recording_read
    embedded.FLEET_ROUTES += ("/v1/fleet/get-run", "/v1/fleet/get-fab")
    logged_command(arguments, log, file_limit)
