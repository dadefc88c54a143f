// Command l2agent is the L2 agent as it is packaged: with the bundled extensions, and those of contrib.
package main

import (
	"github.com/l2agent/l2agent/agent"
	"github.com/l2agent/l2agent/contrib/sfc"
	"github.com/l2agent/l2agent/contrib/taas"
	"github.com/l2agent/l2agent/extensions/bundled"
)

func main() { agent.Main(append(bundled.Definitions(), sfc.New, taas.New)...) }
