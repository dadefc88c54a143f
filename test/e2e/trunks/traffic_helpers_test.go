package trunks_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// deliver sends until a datagram arrives with the receiver's tag, and returns it.
func (c *cloud) deliver(from, to cloudlab.VIF, port uint16) (got []byte) {
	capture := to.Guest.Link().Capture()
	frame := from.Datagram(to, port)
	testlab.Eventually(c.t, fmt.Sprintf("a frame from %s (VLAN %d) at %s (VLAN %d)", from.Port.ID, from.VLAN, to.Port.ID, to.VLAN), func() bool {
		from.Guest.Link().Inject(frame)
		got = testlab.Find(capture.Frames(), frame)
		return got != nil && testlab.VLANOf(got) == to.VLAN
	})
	return got
}

func (c *cloud) awaitTraffic(s cloudlab.VIF) {
	c.deliver(s, c.peer(s), openPort)
	c.deliver(c.peer(s), s, openPort)
}

// assertDropped sends frames from a guest, and then one that passes between two VIFs. None of the
// first may have come out of the links by the time that the last has arrived.
func (c *cloud) assertDropped(t *testing.T, from, to cloudlab.VIF, frames map[string][]byte, links ...cloudlab.Link) {
	t.Helper()
	c.a.Settle()
	captures := map[cloudlab.Link]*cloudlab.Capture{}
	for _, link := range append(links, to.Guest.Link()) {
		captures[link] = link.Capture()
	}
	for _, frame := range frames {
		from.Guest.Link().Inject(frame)
	}
	c.deliver(from, to, openPort)
	for link, capture := range captures {
		for what, frame := range frames {
			if testlab.Find(capture.Frames(), frame) != nil {
				t.Errorf("%s came out of %s's %s", what, link.Node.Name, link.Device)
			}
		}
	}
}

// startStream sends frames both ways on each VIF until stop, which returns the longest run of one
// direction's frames that was lost.
func (c *cloud) startStream(t *testing.T, vifs []cloudlab.VIF) (stop func() int) {
	type direction struct {
		from, to cloudlab.VIF
		capture  *cloudlab.Capture
		send     func(...[]byte)
		sent     [][]byte
	}
	var directions []*direction
	for _, s := range vifs {
		c.awaitTraffic(s)
		directions = append(directions, &direction{from: s, to: c.peer(s)}, &direction{from: c.peer(s), to: s})
	}
	round := func() {
		for _, d := range directions {
			d.sent = append(d.sent, d.from.Datagram(d.to, openPort))
			d.send(d.sent[len(d.sent)-1])
		}
	}
	for _, d := range directions {
		d.send, d.capture = d.from.Guest.Link().Sender(), d.to.Guest.Link().Capture()
	}
	round()
	quit := make(chan struct{})
	var sender sync.WaitGroup
	sender.Go(func() {
		for tick := time.Tick(streamInterval); ; round() {
			select {
			case <-tick:
			case <-quit:
				return
			}
		}
	})
	halt := sync.OnceFunc(func() { close(quit); sender.Wait() })
	t.Cleanup(halt)
	return func() (longest int) {
		halt()
		for _, d := range directions {
			c.deliver(d.from, d.to, openPort)
			got, run := d.capture.Frames(), 0
			for _, frame := range d.sent {
				run++
				if testlab.Find(got, frame) != nil {
					run = 0
				}
				longest = max(longest, run)
			}
		}
		t.Logf("%d frames each way on %d ports; longest loss %d", len(directions[0].sent), len(vifs), longest)
		return longest
	}
}

const streamInterval = 50 * time.Millisecond
