package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/l2agent/l2agent/internal/testlab"
)

const (
	diskBytes, diskInodes = 4 << 20, 256
	// logFile is on the state disk, so that it meets a full one too.
	logFile  = "agent.log"
	notSaved = "the state cannot be saved"
)

// mountDisk makes a small state folder. Only its holder and the agent have it mounted, so it ends with the run.
func (h *host) mountDisk() {
	testlab.Need(h.T, "nsenter")
	testlab.Check(h.T, os.Mkdir(h.path("state"), 0o700))
	script := fmt.Sprintf(`mount -t tmpfs -o size=%d,nr_inodes=%d,mode=700 state "$0" && echo mounted && exec sleep infinity`, diskBytes, diskInodes)
	h.diskHolder = h.Start("disk", "sh", "-c", script, h.path("state"))
	testlab.Eventually(h.T, "the state disk", func() bool { return h.diskHolder.Log() == "mounted\n" })
}

// disk returns the state folder as the agent sees it.
func (h *host) disk() string {
	return fmt.Sprintf("/proc/%d/root%s", h.diskHolder.PID(), h.path("state"))
}

// trimLogs keeps the logs from filling the disks in a long run. The lab has a copy of them.
func (c *cloud) trimLogs() {
	for _, h := range c.hosts {
		if err := os.Truncate(filepath.Join(h.disk(), logFile), 0); !errors.Is(err, os.ErrNotExist) {
			c.check(err)
		}
	}
}

// fill takes all of the disk's blocks, and with more than one file also its inodes.
func (c *cloud) fill(h *host, files int) {
	data := make([]byte, 2*diskBytes)
	for i := range files {
		err := os.WriteFile(filepath.Join(h.disk(), fmt.Sprint("filler", i)), data, 0o600)
		if !errors.Is(err, syscall.ENOSPC) {
			c.fail(fmt.Errorf("filling the disk gave %w, not a lack of space", err))
		}
	}
}

func (c *cloud) emptyDisk(h *host) {
	fillers, err := filepath.Glob(filepath.Join(h.disk(), "filler*"))
	c.check(err)
	if len(fillers) == 0 {
		c.fail(errors.New("the disk was not filled"))
	}
	for _, name := range fillers {
		c.check(os.Remove(name))
	}
}

func fillDisk(c *cloud, h *host) {
	before := h.Logged(notSaved)
	c.fill(h, 1)
	c.bootOnFullDisk(h, before)
}

// bootOnFullDisk shows that the agent does its job, and that it has met the lack of space more often than before.
func (c *cloud) bootOnFullDisk(h *host, before int) {
	c.bootAndAwait(h)
	testlab.Eventually(c.t, "the agent to say that "+notSaved, func() bool { return h.Logged(notSaved) > before })
	c.emptyDisk(h)
}

// startOnFullDisk leaves no room even for the socket and the log. Half of the time there is no saved state to give up either.
func startOnFullDisk(c *cloud, h *host) {
	h.Ours.Kill()
	keepState := c.dice.IntN(2) == 0
	c.tell("with saved state=%t", keepState)
	entries, err := os.ReadDir(h.disk())
	c.check(err)
	for _, e := range entries {
		if !keepState || e.Name() != "saved-state" {
			c.check(os.RemoveAll(filepath.Join(h.disk(), e.Name())))
		}
	}
	c.fill(h, diskInodes)
	before := h.Logged(notSaved)
	h.Ours.Launch()
	c.bootOnFullDisk(h, before)
}
