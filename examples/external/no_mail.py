#!/usr/bin/env python3
"""An out-of-process extension of l2agent: guests may send mail through the relays only.

usage: no_mail.py SOCKET [RELAY_ADDRESS...]

The agent's configuration needs:

    [agent]
    extensions = no_mail
    external_extensions = no_mail
    [no_mail]
    stages = egress

Only NoMail is about mail; the rest suits any extension. docs/extending/external.md has the protocol.
"""

import collections
import ipaddress
import json
import logging
import socket
import sys
import time

PROTOCOL = 1
LOG = logging.getLogger(__name__)


class NoMail:
    """The extension. Each connection gets a new one, which is then told of every port."""

    name = "no_mail"

    def __init__(self, agent, host, relays):
        self.bridge = host["bridges"]["integration"]
        self.hook = host["hooks"]["egress"]
        flows = [
            self.flow(2, f"tcp,nw_dst={r}" if r.version == 4 else f"tcp6,ipv6_dst={r}", self.hook["next"])
            for r in relays
        ]
        agent.call("set_flows", scope="relays", flows={self.bridge: flows})

    def flow(self, priority, match, actions):
        return f"table={self.hook['table']},priority={priority},{match},tp_dst=25,actions={actions}"

    def handle_port(self, port):
        """Returns all the flows that the port should have."""
        sender = port["match"]["from"]
        return {"flows": {self.bridge: [self.flow(1, f"{sender},{tcp}", "drop") for tcp in ("tcp", "tcp6")]}}

    def delete_port(self, port):
        """The agent has removed the port's flows already."""

    def sync(self):
        """Every port has been handled. Scopes that are not set by the end of this call are removed."""

    def problem(self, message, port_id=None):
        LOG.error("the agent reports%s: %s", f" for port {port_id}" if port_id else "", message)


class AgentError(Exception):
    """The agent has refused a call, or the connection."""


class Agent:
    """One connection to the agent."""

    def __init__(self, stream):
        self.stream = stream
        self.last_id = 0
        self.requests = collections.deque()  # Those that came while a call waited for its answer.

    def send(self, **message):
        self.stream.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.stream.flush()

    def receive(self):
        line = self.stream.readline()
        if not line.endswith(b"\n"):
            raise ConnectionError("the agent has closed the connection")
        message = json.loads(line)
        if "error" in message:
            raise AgentError(message["error"]["message"])
        return message

    def call(self, method, **params):
        self.last_id += 1
        try:
            self.send(id=self.last_id, method=method, params=params)
        except BrokenPipeError:
            pass  # The agent's reason for closing is still there to be read.
        while "method" in (message := self.receive()):
            self.requests.append(message)
        return message["result"]

    def serve(self, extension):
        while True:
            request = self.requests.popleft() if self.requests else self.receive()
            if request["method"] not in ("handle_port", "delete_port", "sync", "problem"):
                answer = {"error": {"code": -32601, "message": "no such method"}}
            else:
                try:
                    answer = {"result": getattr(extension, request["method"])(**request["params"])}
                except Exception as error:  # The agent shows it, keeps the old flows and asks again.
                    LOG.exception("%s failed", request["method"])
                    answer = {"error": {"code": -32000, "message": str(error)}}
            if "id" in request:
                self.send(id=request["id"], **answer)


def run(path, extension_class, *args):
    """Serves the agent for ever, through its restarts."""
    pause = 0.1
    while True:
        try:
            with socket.socket(socket.AF_UNIX) as sock:
                sock.connect(path)
                with sock.makefile("rwb") as stream:
                    agent = Agent(stream)
                    host = agent.call("hello", protocol=PROTOCOL, name=extension_class.name)
                    extension = extension_class(agent, host, *args)
                    LOG.info("connected to the agent of %s", host["host"])
                    pause = 0.1
                    agent.serve(extension)
        except (OSError, AgentError) as error:
            LOG.warning("%s: %s; trying again", path, error.__context__ or error)
        time.sleep(pause)
        pause = min(2 * pause, 2)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    run(sys.argv[1], NoMail, [ipaddress.ip_address(a) for a in sys.argv[2:]])
