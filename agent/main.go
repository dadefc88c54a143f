// Package agent is the L2 agent as a function, so that a build of your own can carry your extensions:
//
//	func main() {
//		agent.Main(append(bundled.Definitions(), dscp.New)...)
//	}
package agent

import (
	"github.com/l2agent/l2agent/agent/internal/app"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/daemon"
)

// Main runs the agent with the process's arguments and environment, and exits the process: with 0 after
// SIGTERM or SIGINT, which leave all flows in place, with 2 for a fault in the configuration, and with 1
// for any other. The definitions are the extensions that [agent] extensions may name. Of two with one name,
// the later counts.
func Main(definitions ...extensions.Definition) { daemon.Main(app.Program(definitions)) }
