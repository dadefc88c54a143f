// Command agentctl shows what a running l2agent is doing, and what is on its switch.
package main

import (
	"os"

	"github.com/l2agent/l2agent/internal/agentctl"
)

func main() { os.Exit(agentctl.Run(os.Args[1:], os.Stdout, os.Stderr)) }
