package control

import (
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

const maxConnections = 256

// crowd bounds a server's connections. A newcomer always gets in, so that clients that are stuck cannot
// lock an operator out; the oldest that is not being answered makes room, or else the oldest of all.
type crowd struct {
	mu      sync.Mutex
	callers []caller // oldest first
}

type caller struct {
	conn net.Conn
	busy bool
}

// track is an http.Server's ConnState.
func (c *crowd) track(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch i := slices.IndexFunc(c.callers, func(k caller) bool { return k.conn == conn }); {
	case state == http.StateNew:
		if len(c.callers) == maxConnections {
			c.makeRoom()
		}
		c.callers = append(c.callers, caller{conn: conn})
	case i < 0:
	case state == http.StateClosed || state == http.StateHijacked:
		c.callers = slices.Delete(c.callers, i, i+1)
	default:
		c.callers[i].busy = state == http.StateActive
	}
}

func (c *crowd) makeRoom() {
	i := max(0, slices.IndexFunc(c.callers, func(k caller) bool { return !k.busy }))
	leaving := c.callers[i]
	c.callers = slices.Delete(c.callers, i, i+1)
	if !leaving.busy {
		// 408 is the status that a client expects unasked. One that does not read goes without it.
		_ = leaving.conn.SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
		_, _ = fmt.Fprintf(leaving.conn, "HTTP/1.1 408 Request Timeout\r\nConnection: close\r\n\r\n"+
			"the socket is at its limit of %d connections, and this one has waited longest\n", maxConnections)
	}
	_ = leaving.conn.Close()
}
