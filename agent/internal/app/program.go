// Package app joins the L2 agent's parts into a daemon, for agent.Main and for agenttest.
package app

import (
	"context"

	"github.com/l2agent/l2agent/agent/internal/extmgr"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/daemon"
	"github.com/l2agent/l2agent/internal/daemon/config"
)

// Program is the agent with these extensions to choose from.
func Program(definitions []extensions.Definition) daemon.Program {
	var enabled []extmgr.Member
	return daemon.Program{
		Name: "l2agent", Usage: config.Usage, Load: config.Load, StopMessage: "stopped; the flows stay in place",
		Sections: func(cfg *config.Config) (err error) {
			enabled, err = extmgr.Load(cfg, definitions)
			return err
		},
		Files: func(cfg *config.Config) error { return checkFiles(cfg, enabled) },
		New:   func(p *daemon.Process) (daemon.Service, error) { return newService(p, enabled) },
	}
}

// ResyncExtensions has every extension handle every port again. Call it only once the control socket answers.
func (s *Service) ResyncExtensions() { s.inspector.Load().Extensions.Resync() }

// AwaitExtensions waits until the switch has all that the extensions make of what they have been told.
func (s *Service) AwaitExtensions(ctx context.Context) error {
	return s.inspector.Load().Extensions.AwaitIdle(ctx)
}
