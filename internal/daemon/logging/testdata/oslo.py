"""Logs a message of each level by each file of log_config_append, and prints where they arrive."""
import contextlib
import io
import json
import logging
import sys

from oslo_config import cfg
from oslo_log import log

arrived = []
for path in sys.argv[1:]:
    conf = cfg.ConfigOpts()
    log.register_options(conf)
    conf(["--log-config-append", path], default_config_files=[])
    log._load_log_config.old_time = 0  # Files that were written at once count as the same.
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        log.setup(conf, "neutron")
        logger = logging.getLogger("neutron.plugins.ml2.drivers.openvswitch.agent.ovs_neutron_agent")
        for level in "debug", "info", "warning", "error":
            getattr(logger, level)("at-" + level)
    arrived.append([out.getvalue(), err.getvalue()])
print(json.dumps(arrived))
