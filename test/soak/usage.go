package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
)

// usage is what an agent holds at rest.
type usage struct{ goroutines, descriptors, heapKB int }

// slack covers the ports that come and go, and calls that are under way. A leak outgrows it in a long run.
var slack = usage{goroutines: 6, descriptors: 4, heapKB: 2048}

func (u usage) String() string {
	return fmt.Sprintf("%d goroutines, %d descriptors and a live heap of %d kB", u.goroutines, u.descriptors, u.heapKB)
}

func (c *cloud) checkUsage(h *host) error {
	now := c.usage(h)
	if h.baseline == (usage{}) {
		h.baseline = now
	}
	if b := h.baseline; now.goroutines > b.goroutines+slack.goroutines || now.descriptors > b.descriptors+slack.descriptors || now.heapKB > b.heapKB+slack.heapKB {
		return fmt.Errorf("%s: the agent began with %s, and has %s:\n%s", h.Name, b, now, c.profile(h, "goroutine?debug=1"))
	}
	return nil
}

func (c *cloud) usage(h *host) (u usage) {
	_, err := fmt.Sscanf(c.profile(h, "goroutine?debug=1"), "goroutine profile: total %d", &u.goroutines)
	c.check(err)
	_, heap, _ := strings.Cut(c.profile(h, "heap?gc=1&debug=1"), "# HeapAlloc = ")
	_, err = fmt.Sscan(heap, &u.heapKB)
	c.check(err)
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", h.Ours.PID()))
	c.check(err)
	u.descriptors = len(open)
	u.heapKB = u.heapKB / 1000
	return u
}

func (c *cloud) profile(h *host, name string) string {
	client := http.Client{Timeout: testlab.Patience, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return (&net.Dialer{}).DialContext(ctx, "unix", filepath.Join(h.disk(), control.SocketName))
		},
	}}
	response, err := client.Get("http://agent/debug/pprof/" + name)
	c.check(err)
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	c.check(err)
	return string(text)
}
