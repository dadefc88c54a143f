package agent_test

import (
	"github.com/l2agent/l2agent/agent"
	"github.com/l2agent/l2agent/extensions/qos"
	"github.com/l2agent/l2agent/extensions/staticflows"
)

// An agent that carries two extensions and no others. Package agenttest has an example of writing one.
func ExampleMain() {
	agent.Main(qos.New, staticflows.New)
}
