package agenttest

import (
	"encoding/json"
	"io"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/source/extbus"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/rpc"
)

// serverName is the server's on the bus.
const serverName = "server"

// Bus is a message bus in memory, on which the test plays the server and its plugins. Give it to hosts in Options.Bus.
// It carries only the extensions' messages: the agent still takes its ports from the test's description.
// Unlike a broker, it keeps no message for a listener that is not there yet.
type Bus struct {
	t      testing.TB
	broker *extbus.Memory
	server *extbus.Bus
}

// NewBus returns a bus that lasts as long as the test.
func NewBus(t testing.TB) *Bus {
	quiet := logrus.New()
	quiet.SetOutput(io.Discard)
	log := logrus.NewEntry(quiet)
	broker := extbus.NewMemory()
	return &Bus{t: t, broker: broker, server: extbus.New(broker.Connect(serverName, log), extbus.Options{Timeout: testlab.Patience, Log: log})}
}

// Server returns the server's end, to cast and call from. After a cast, [Host.Settle] waits until it has been handled.
func (b *Bus) Server() rpc.Bus { return b.server }

// Serve has the server answer on a topic for the rest of the test, and returns once it listens.
func (b *Bus) Serve(at rpc.Target, methods map[string]rpc.Handler) {
	b.t.Helper()
	var serving sync.WaitGroup
	b.t.Cleanup(serving.Wait)
	serving.Go(func() {
		if err := b.server.Serve(b.t.Context(), at, methods); err != nil {
			b.t.Errorf("%v", err)
		}
	})
	testlab.Eventually(b.t, "the server to listen on "+at.Topic, func() bool { return b.broker.Listens(serverName, at.Topic) })
}

// Disconnect stops the broker. Casts to the hosts are lost from now on, unless a listener keeps them, and their requests wait.
func (b *Bus) Disconnect() { b.broker.Stop(serverName) }

// Reconnect starts it again. Each listener then syncs, which [Host.Settle] waits for.
func (b *Bus) Reconnect() { b.broker.Start() }

// lend returns the bus of one life of a host's agent.
func (b *Bus) lend(r *run, host string, timeout time.Duration, log *logrus.Entry) *extbus.Bus {
	return extbus.New(b.broker.Connect(host, log), extbus.Options{
		Timeout: timeout, Log: log, OnEntries: func(entries extbus.Entries) { r.reported.Store(&entries) },
	})
}

// AwaitListening waits until one of the host's extensions listens on a topic.
func (h *Host) AwaitListening(topic string) {
	h.t.Helper()
	if h.bus == nil {
		h.t.Fatalf("the host has no bus; set Options.Bus")
	}
	testlab.Eventually(h.t, "an extension to listen on "+topic, func() bool { return h.bus.broker.Listens(h.name(), topic) })
	h.Settle()
}

// Reported returns what an extension has given to SetReported for a key, or nil.
func (h *Host) Reported(key string) json.RawMessage {
	if entries := h.agent.reported.Load(); entries != nil {
		return (*entries)[key]
	}
	return nil
}

// awaitBus waits until no message is on its way, and no listener has a sync to do.
func (h *Host) awaitBus() {
	h.t.Helper()
	if h.bus == nil {
		return
	}
	syncing := func(host *Host) bool { return host.agent != nil && host.agent.bus.Syncing() }
	testlab.Eventually(h.t, "the messages on the bus to be handled", func() bool {
		// A cast may ask for a sync, and a sync may cast.
		return h.bus.broker.Stopped() || h.bus.broker.Idle() && !slices.ContainsFunc(h.hosts, syncing) && h.bus.broker.Idle()
	})
}
