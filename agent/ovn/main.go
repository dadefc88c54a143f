// Package ovn is the OVN agent as a function, so that a build of your own can carry your extensions:
//
//	func main() {
//		ovn.Main(metadata.New, mine.New)
//	}
package ovn

import (
	"github.com/l2agent/l2agent/agent/internal/ovnmgr"
	"github.com/l2agent/l2agent/extensions/ovn"
	"github.com/l2agent/l2agent/internal/daemon"
	"github.com/l2agent/l2agent/internal/daemon/config"
)

// Main runs the agent with the process's arguments and environment, and exits the process: with 0 after
// SIGTERM or SIGINT, with 2 for a fault in the configuration, and with 1 for any other. The definitions are
// the extensions that [agent] extensions may name. Of two with one name, the later counts.
func Main(definitions ...ovn.Definition) {
	var enabled []ovnmgr.Member
	daemon.Main(daemon.Program{
		Name: config.OVNAgent.Name, Usage: config.OVNAgent.Usage(), Load: config.OVNAgent.Load,
		Sections: func(cfg *config.Config) (err error) {
			enabled, err = ovnmgr.Load(cfg, definitions)
			return err
		},
		New: func(p *daemon.Process) (daemon.Service, error) { return newService(p, enabled) },
	})
}
