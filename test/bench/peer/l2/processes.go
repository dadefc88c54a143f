package main

import (
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/l2agent/l2agent/internal/testlab"
)

// clockTick is the unit of the times in /proc/PID/stat, on every Linux.
const clockTick = 10 * time.Millisecond

func (c *cloud) pids(program string, args ...string) []string {
	out, err := testlab.Output(exec.Command(testlab.Program(program), args...))
	c.Check(err)
	return strings.Fields(out)
}

// agentPIDs lists all that runs on the host but Open vSwitch: the agent, and whatever it has started.
func (c *cloud) agentPIDs() []string {
	sw := c.host.Switch
	return slices.DeleteFunc(c.pids("ip", "netns", "pids", c.host.Netns), func(pid string) bool {
		// This program's own threads visit the namespace.
		return slices.Contains([]string{strconv.Itoa(sw.OVSDB.PID()), strconv.Itoa(sw.Vswitchd.PID()), strconv.Itoa(os.Getpid())}, pid)
	})
}

func (c *cloud) agentCPU() time.Duration { return cpu(c.agentPIDs()) }

func (c *cloud) serverCPU() time.Duration {
	main := strconv.Itoa(c.server.Neutron.PID())
	return cpu(c.pids("ps", "-o", "pid=", "--pid", main, "--ppid", main))
}

// cpu adds up the user and system time of processes, and of the children that they have waited for.
func cpu(pids []string) (total time.Duration) {
	for _, pid := range pids {
		stat, err := os.ReadFile("/proc/" + pid + "/stat")
		if err != nil {
			continue // It has just ended, and its parent has its time.
		}
		afterName := string(stat[strings.LastIndexByte(string(stat), ')')+1:])
		for _, field := range strings.Fields(afterName)[11:15] {
			ticks, _ := strconv.Atoi(field) // The kernel writes numbers there.
			total += time.Duration(ticks) * clockTick
		}
	}
	return total
}

// agentMemory returns the proportional set size, in MiB.
func (c *cloud) agentMemory() (total float64) {
	for _, pid := range c.agentPIDs() {
		total += float64(testlab.PSS(pid)) / (1 << 20)
	}
	return total
}
