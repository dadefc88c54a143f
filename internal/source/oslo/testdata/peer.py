"""The other end for the tests: real oslo.messaging, serving a topic and sending what stdin asks for."""
import json
import os
import sys
import time

from oslo_config import cfg
import oslo_messaging

config_file, topic = sys.argv[1:]
cfg.CONF(["--config-file", config_file])
transport = oslo_messaging.get_rpc_transport(cfg.CONF)


class Endpoint:
    target = oslo_messaging.Target(version="1.3")
    noted = []

    def echo(self, context, text):
        return {"text": text, "admin": context["is_admin"]}

    def note(self, context, text):
        self.noted.append(text)

    def notes(self, context):
        return sorted(self.noted)

    def fail(self, context, text):
        raise ValueError(text)

    def hang(self, context):
        time.sleep(600)


target = oslo_messaging.Target(topic=topic, server="py")
oslo_messaging.get_rpc_server(transport, target, [Endpoint()], executor="threading").start()
make_client = getattr(oslo_messaging, "get_rpc_client", oslo_messaging.RPCClient)
print("{}", flush=True)
for line in sys.stdin:
    order = json.loads(line)
    target = oslo_messaging.Target(topic=order["Topic"], server=order["Server"] or None,
                                   version=order["Version"] or None, namespace=order["Namespace"] or None,
                                   fanout=order["Op"] == "fanout")
    client = make_client(transport, target, timeout=20, call_monitor_timeout=order["Monitor"] or None)
    send = client.call if order["Op"] == "call" else client.cast
    try:
        answer = {"Result": send({}, order["Method"], text=order["Text"])}
    except Exception as error:
        answer = {"Error": f"{type(error).__name__}: {error}"}
    print(json.dumps(answer), flush=True)
os._exit(0)
