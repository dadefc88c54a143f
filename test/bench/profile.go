package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/pprof"
	"syscall"
	"time"

	"github.com/l2agent/l2agent/internal/testlab"
)

// profileVariable names the folder for an agent's profiles.
const profileVariable = "L2AGENT_BENCH_PROFILES"

// profileAgent starts a CPU profile, if this process is an agent that is to have one. SIGUSR1 ends the
// profile, writes one of the heap, and ends the process.
func profileAgent() {
	dir := os.Getenv(profileVariable)
	if dir == "" {
		return
	}
	base := filepath.Join(dir, time.Now().Format("150405.000"))
	cpu, cpuErr := os.Create(base + ".cpu")
	heap, heapErr := os.Create(base + ".heap")
	if err := errors.Join(cpuErr, heapErr, pprof.StartCPUProfile(cpu)); err != nil {
		fmt.Fprintln(os.Stderr, "profile:", err)
		os.Exit(1)
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGUSR1)
	go func() {
		<-stop
		pprof.StopCPUProfile()
		if err := errors.Join(pprof.WriteHeapProfile(heap), cpu.Close(), heap.Close()); err != nil {
			fmt.Fprintln(os.Stderr, "profile:", err)
		}
		os.Exit(0)
	}()
}

// stop ends an agent, which first writes its profiles if it has any.
func (b *bench) stop(agent *testlab.Process) {
	if b.profiles != "" {
		agent.Signal(syscall.SIGUSR1)
		_ = agent.Wait() // A fault is in its log.
	}
	agent.Stop()
}
