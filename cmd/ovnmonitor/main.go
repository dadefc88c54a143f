// Command ovnmonitor follows OVN's databases, reports the status of ports, and knows which agents are alive.
package main

import (
	"github.com/l2agent/l2agent/internal/daemon"
	"github.com/l2agent/l2agent/internal/ovnmonitor"
)

func main() { daemon.Main(ovnmonitor.Program()) }
