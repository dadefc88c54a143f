package testlab

import (
	"fmt"
	"os"
	"strings"
)

// Memory returns how many bytes the program has resident, or 0 if it is not running.
func (p *Process) Memory() int { return procBytes(fmt.Sprintf("/proc/%d/status", p.PID()), "VmRSS") }

// PeakMemory returns the most that Memory has been in this run.
func (p *Process) PeakMemory() int {
	return procBytes(fmt.Sprintf("/proc/%d/status", p.PID()), "VmHWM")
}

// PSS returns a process's proportional set size in bytes, or 0 if it has ended.
func PSS(pid string) int { return procBytes("/proc/"+pid+"/smaps_rollup", "Pss") }

func procBytes(path, field string) int {
	text, _ := os.ReadFile(path) // It goes with its process.
	_, after, _ := strings.Cut(string(text), "\n"+field+":")
	var kib int
	_, _ = fmt.Sscan(after, &kib) // The kernel writes a number there.
	return kib << 10
}
