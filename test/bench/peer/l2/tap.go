package main

import (
	"bufio"
	"encoding/binary"
	"io"
	"maps"
	"net"
	"net/url"
	"regexp"
	"sync"
	"time"

	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// traffic is what passed between one host and the broker in some time.
type traffic struct {
	// calls counts the host's calls and casts by method.
	calls map[string]float64
	// messages and bytes count what was delivered to the host, answers included.
	messages, bytes        float64
	connections, consumers int
	serverCPU              time.Duration
}

const heartbeatMethod = "report_state"

// changes returns the share of one of n changes, without the heartbeats that fell among them.
func (t traffic) changes(n float64) traffic {
	t.messages = (t.messages - t.calls[heartbeatMethod]) / n
	t.bytes /= n
	delete(t.calls, heartbeatMethod)
	for method := range t.calls {
		t.calls[method] /= n
	}
	return t
}

// tap stands between an agent and the broker, and counts AMQP frames as it passes them on.
type tap struct {
	url string

	mu   sync.Mutex
	seen traffic
}

func (c *cloud) startTap() *tap {
	broker, err := url.Parse(cloudlab.BrokerURL)
	c.Check(err)
	listener := c.server.Listen("tcp", broker.Hostname()+":0")
	via := *broker
	via.Host = listener.Addr().String()
	t := &tap{url: via.String(), seen: traffic{calls: map[string]float64{}}}
	go func() {
		for {
			agent, err := listener.Accept()
			if err != nil {
				return
			}
			upstream, err := c.server.Dial("tcp", broker.Host)
			if err != nil {
				_ = agent.Close() // The agent tries again.
				continue
			}
			t.count(func(seen *traffic) { seen.connections++ })
			go t.relay(upstream, agent, true)
			go t.relay(agent, upstream, false)
		}
	}()
	return t
}

// traffic returns what passes while f runs.
func (c *cloud) traffic(f func()) (during traffic) {
	c.tap.count(func(seen *traffic) { *seen = traffic{calls: map[string]float64{}} })
	before := c.serverCPU()
	f()
	c.tap.count(func(seen *traffic) { during = *seen; during.calls = maps.Clone(seen.calls) })
	during.serverCPU = c.serverCPU() - before
	return during
}

func (t *tap) count(f func(*traffic)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f(&t.seen)
}

// From AMQP 0-9-1: frame types, and methods as their class and number.
const (
	amqpGreetingSize, amqpHeaderSize = 8, 7
	amqpMethodFrame, amqpBodyFrame   = 1, 3
	amqpConsume, amqpDeliver         = 60<<16 | 20, 60<<16 | 60
)

// calledMethod finds the method of a request, which is JSON within a JSON string.
var calledMethod = regexp.MustCompile(`\\"method\\": ?\\"(\w+)`)

func (t *tap) relay(to, from net.Conn, fromAgent bool) {
	defer func() { _, _ = to.Close(), from.Close() }()
	// Bytes go on as they are read, so counting delays nothing.
	in := bufio.NewReaderSize(io.TeeReader(from, to), 1<<16)
	if fromAgent {
		_, _ = in.Discard(amqpGreetingSize) // The next read fails too.
	}
	for {
		var header [amqpHeaderSize]byte
		if _, err := io.ReadFull(in, header[:]); err != nil {
			return
		}
		frame := make([]byte, binary.BigEndian.Uint32(header[3:])+1) // with its end marker
		if _, err := io.ReadFull(in, frame); err != nil {
			return
		}
		t.count(func(seen *traffic) {
			switch kind := header[0]; {
			case kind == amqpMethodFrame && binary.BigEndian.Uint32(frame) == amqpConsume:
				seen.consumers++
			case kind == amqpMethodFrame && binary.BigEndian.Uint32(frame) == amqpDeliver:
				seen.messages++
			case kind == amqpBodyFrame && !fromAgent:
				seen.bytes += float64(len(frame) - 1)
			case kind == amqpBodyFrame:
				if method := calledMethod.FindSubmatch(frame); method != nil {
					seen.calls[string(method[1])]++
				}
			}
		})
	}
}
