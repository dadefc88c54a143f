package main

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

var (
	flowAge      = regexp.MustCompile(`duration=([0-9.]+)s`)
	flowCounters = regexp.MustCompile(`(cookie|duration|n_packets|n_bytes)=[^ ]+ `)
)

// flows returns the age of each flow on the host, by its bridge and its text without cookie and counters.
func (c *cloud) flows() map[string]time.Duration {
	ages := map[string]time.Duration{}
	for _, bridge := range []string{"br-int", "br-tun", "br-phys"} {
		for line := range strings.Lines(c.host.Switch.Ofctl("--no-names", "dump-flows", bridge)) {
			if age := flowAge.FindStringSubmatch(line); age != nil {
				seconds, err := strconv.ParseFloat(age[1], 64)
				c.Check(err)
				ages[bridge+flowCounters.ReplaceAllString(strings.TrimSpace(line), "")] = time.Duration(seconds * float64(time.Second))
			}
		}
	}
	return ages
}

func isLearned(flow string) bool {
	match, _, _ := strings.Cut(flow, "actions=")
	return strings.Contains(match, "hard_timeout")
}

// The OpenFlow 1.4 messages that a flowWatch needs.
const (
	ofVersion, ofHello, ofEchoRequest, ofEchoReply = 5, 0, 2, 3
	ofStatsRequest, ofStatsReply, ofTableStats     = 18, 19, 3
	ofHeaderSize, ofTableStatsSize                 = 8, 24
)

// flowWatch notes when the number of flows on br-int last changed. It asks for the tables' sizes, which
// costs the switch the same however many flows there are.
type flowWatch struct {
	c       *cloud
	socket  net.Conn
	changed atomic.Pointer[time.Time]
	ended   chan error
}

func (c *cloud) watchFlows(every time.Duration) *flowWatch {
	socket, err := net.Dial("unix", c.host.Switch.MgmtSocket("br-int"))
	c.Check(err)
	w := &flowWatch{c: c, socket: socket, ended: make(chan error, 1)}
	c.Check(w.send(ofHello, 0, nil))
	last, err := w.count()
	c.Check(err)
	go func() {
		for {
			time.Sleep(every)
			count, err := w.count()
			if err != nil {
				w.ended <- err
				return
			}
			if now := time.Now(); count != last {
				last = count
				w.changed.Store(&now)
			}
		}
	}()
	return w
}

// lastChange waits for a change and for the work to be over, and ends the watch.
func (w *flowWatch) lastChange() time.Time {
	w.c.until("a flow to be added", 50*time.Millisecond, func() bool { return w.changed.Load() != nil })
	w.c.settle()
	w.c.Check(w.socket.Close())
	if err := <-w.ended; !errors.Is(err, net.ErrClosed) {
		w.c.Check(err)
	}
	return *w.changed.Load()
}

func (w *flowWatch) send(kind byte, xid uint32, body []byte) error {
	message := binary.BigEndian.AppendUint16([]byte{ofVersion, kind}, uint16(ofHeaderSize+len(body)))
	_, err := w.socket.Write(append(binary.BigEndian.AppendUint32(message, xid), body...))
	return err
}

func (w *flowWatch) count() (total uint32, err error) {
	request := []byte{0, ofTableStats, 0, 0, 0, 0, 0, 0}
	if err := w.send(ofStatsRequest, 1, request); err != nil {
		return 0, err
	}
	for {
		var header [ofHeaderSize]byte
		if _, err := io.ReadFull(w.socket, header[:]); err != nil {
			return 0, err
		}
		body := make([]byte, binary.BigEndian.Uint16(header[2:])-ofHeaderSize)
		if _, err := io.ReadFull(w.socket, body); err != nil {
			return 0, err
		}
		switch header[1] {
		case ofEchoRequest:
			if err := w.send(ofEchoReply, binary.BigEndian.Uint32(header[4:]), body); err != nil {
				return 0, err
			}
		case ofStatsReply:
			for table := body[len(request):]; len(table) >= ofTableStatsSize; table = table[ofTableStatsSize:] {
				total += binary.BigEndian.Uint32(table[4:])
			}
			return total, nil
		}
	}
}
