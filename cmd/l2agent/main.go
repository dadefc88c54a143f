// Command l2agent is the L2 agent with the bundled extensions.
package main

import (
	"github.com/l2agent/l2agent/agent"
	"github.com/l2agent/l2agent/extensions/bundled"
)

func main() { agent.Main(bundled.Definitions()...) }
