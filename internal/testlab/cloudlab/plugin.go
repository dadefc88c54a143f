package cloudlab

import (
	"strings"

	"github.com/l2agent/l2agent/internal/testlab"
)

// Plugin is a third party's addition to the Neutron server. Its options go in [Options.ServerSettings].
type Plugin struct {
	// Package is the name under which Python imports it.
	Package string
	// Subproject is the name under which neutron-db-manage knows its migrations.
	Subproject string
	// Models, in its place, lists the modules that define its tables. It is for a package that lacks its migrations.
	Models []string
	// Services are added to service_plugins.
	Services []string
}

// Installed is present on the platforms that have the plugin.
func (p Plugin) Installed() testlab.Feature { return testlab.NeutronPlugin(p.Package) }

func servicePlugins(plugins []Plugin) string {
	names := []string{"router", "qos", "trunk", "log", "local_ip"}
	for _, p := range plugins {
		names = append(names, p.Services...)
	}
	return strings.Join(names, ",")
}

const createTables = `import importlib, sys, sqlalchemy
from oslo_config import cfg
from neutron.db.migration.models import head
from oslo_db import options
options.set_defaults(cfg.CONF)
cfg.CONF(["--config-file", sys.argv[1]])
for module in sys.argv[2:]:
    importlib.import_module(module)
head.get_metadata().create_all(sqlalchemy.create_engine(cfg.CONF.database.connection))`

// createTables names each subproject. Left to itself, neutron-db-manage runs the migrations of every installed plugin.
func (c *Controller) createTables(conf string, plugins []Plugin) {
	c.lab.t.Helper()
	for _, p := range append([]Plugin{{Subproject: "neutron"}}, plugins...) {
		if len(p.Models) > 0 {
			c.Run("/usr/bin/python3", append([]string{"-c", createTables, conf}, p.Models...)...)
		} else {
			c.Run("neutron-db-manage", "--config-file", conf, "--subproject", p.Subproject, "upgrade", "heads")
		}
	}
}
