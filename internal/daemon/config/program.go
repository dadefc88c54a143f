package config

// Program is what differs between the programs' settings. They share the flags, the syntax, the search
// for files, and the options of generalOptions and logOptions.
type Program struct {
	Name    string
	summary string
	// replaces names the Python programs whose default files are read, under whatever name this one runs.
	replaces []string
	// logger is the Python logger whose level and handlers the program takes from log_config_append.
	logger string
	// table declares every option, tied to the fields of the Config.
	table func(*Config, machine) []*option
	// check compares the program's own options with each other.
	check func(*checker, machine)
	// dryRun is true if the program takes --dry-run.
	dryRun bool
}

// Declaration describes an option that can have an effect.
type Declaration struct {
	Section string
	// Kind is the type that the manual gives.
	Kind string
	// Option has a Set that only checks.
	Option
}

// Declarations lists the program's table, for tests that try every option.
func (p *Program) Declarations() (all []Declaration) {
	c := &Config{}
	for _, o := range append(p.table(c, machine{}), monitoringOptions(&c.Monitoring)...) {
		if o.support == honoured {
			all = append(all, Declaration{o.group, o.value.kind, Option{Name: o.name, Default: o.def, Set: o.value.set}})
		}
	}
	return all
}

// L2Agent is the L2 agent.
var L2Agent = &Program{
	Name:     "l2agent",
	summary:  "Wires this host's ports on Open vSwitch, for Neutron or from YAML files.",
	replaces: []string{"neutron-openvswitch-agent"},
	logger:   "neutron.plugins.ml2.drivers.openvswitch.agent.ovs_neutron_agent",
	table:    table,
	check:    (*checker).l2agent,
	dryRun:   true,
}
