"""Gives Neutron's fdb extension a mapping, and ports as JSON."""
import json
import sys

from neutron import privileged
from neutron.agent.l2.extensions import fdb_population
from oslo_config import cfg

privileged.default.set_client_mode(False)
cfg.CONF.set_override("shared_physical_device_mappings", sys.argv[1].split(","), "FDB")
extension = fdb_population.FdbPopulationAgentExtension()
extension.initialize(None, "ovs")
for port in json.loads(sys.argv[2]):
    extension.handle_port(None, port)
