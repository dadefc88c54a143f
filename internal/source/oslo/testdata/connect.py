"""Has real oslo.messaging send one cast as a configuration file says, and prints how that went."""
import json
import os
import sys

from oslo_config import cfg
import oslo_messaging

cfg.CONF(["--config-file", sys.argv[1]])
transport = oslo_messaging.get_rpc_transport(cfg.CONF)
make_client = getattr(oslo_messaging, "get_rpc_client", oslo_messaging.RPCClient)
outcome = {"ChecksName": getattr(cfg.CONF.oslo_messaging_rabbit, "ssl_enforce_hostname_verification", False)}
try:
    make_client(transport, oslo_messaging.Target(topic="nobody", fanout=True), retry=0).cast({}, "note")
except Exception as error:
    outcome["Error"] = str(error)
print(json.dumps(outcome), flush=True)
os._exit(0)
