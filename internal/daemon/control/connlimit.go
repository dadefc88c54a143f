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

// connLimiter bounds a server's connections. A newcomer always gets in, so that clients that are stuck cannot
// lock an operator out; the oldest that is not being answered makes room, or else the oldest of all.
type connLimiter struct {
	mu      sync.Mutex
	clients []client // oldest first
}

type client struct {
	conn net.Conn
	busy bool
}

// track is an http.Server's ConnState.
func (c *connLimiter) track(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch i := slices.IndexFunc(c.clients, func(k client) bool { return k.conn == conn }); {
	case state == http.StateNew:
		if len(c.clients) == maxConnections {
			c.makeRoom()
		}
		c.clients = append(c.clients, client{conn: conn})
	case i < 0:
	case state == http.StateClosed || state == http.StateHijacked:
		c.clients = slices.Delete(c.clients, i, i+1)
	default:
		c.clients[i].busy = state == http.StateActive
	}
}

func (c *connLimiter) makeRoom() {
	i := max(0, slices.IndexFunc(c.clients, func(k client) bool { return !k.busy }))
	leaving := c.clients[i]
	c.clients = slices.Delete(c.clients, i, i+1)
	if !leaving.busy {
		// 408 is the status that a client expects unasked. One that does not read goes without it.
		_ = leaving.conn.SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
		_, _ = fmt.Fprintf(leaving.conn, "HTTP/1.1 408 Request Timeout\r\nConnection: close\r\n\r\n"+
			"the socket is at its limit of %d connections, and this one has waited longest\n", maxConnections)
	}
	_ = leaving.conn.Close()
}
