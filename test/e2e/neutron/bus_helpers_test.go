package neutron_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"net/netip"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

const (
	exchange   = "neutron"
	l2popTopic = "q-agent-notifier-l2population-update"
)

// bus is the test's own connection to the broker. It gets a copy of every call to the server from the time
// that it is opened, and can speak for the server or for a host.
type bus struct {
	t       testlab.T
	channel *amqp.Channel
	copies  string
	calls   []message
}

// message is what oslo.messaging puts in its envelope, with the arguments that tests use.
type message struct {
	Method  string    `json:"method"`
	Args    arguments `json:"args"`
	Version string    `json:"version,omitzero"`
	Admin   bool      `json:"_context_is_admin"`
	Unique  string    `json:"_unique_id"`
	ID      string    `json:"_msg_id,omitzero"`
	ReplyTo string    `json:"_reply_q,omitzero"`
	Failure string    `json:"failure,omitzero"`
}

type arguments struct {
	Host       string         `json:"host,omitzero"`
	Up         []string       `json:"devices_up,omitzero"`
	Down       []string       `json:"devices_down,omitzero"`
	Refresh    bool           `json:"refresh_tunnels,omitzero"`
	TunnelIP   netip.Addr     `json:"tunnel_ip,omitzero"`
	TunnelType string         `json:"tunnel_type,omitzero"`
	Entries    map[string]fdb `json:"fdb_entries,omitzero"`
	State      struct {
		Inner struct {
			Host string `json:"host"`
		} `json:"agent_state"`
	} `json:"agent_state,omitzero"`
}

type envelope struct {
	Version string `json:"oslo.version"`
	Message string `json:"oslo.message"`
}

func openBus(h *host) *bus {
	conn, err := amqp.DialConfig(cloudlab.AMQPURL, amqp.Config{Dial: h.Server.Dial})
	testlab.Check(h.T, err)
	h.T.Cleanup(func() { _ = conn.Close() })
	b := &bus{t: h.T}
	b.channel, err = conn.Channel()
	testlab.Check(h.T, err)
	b.copies = b.newQueue()
	for _, topic := range []string{"q-plugin", "q-reports-plugin"} {
		testlab.Check(h.T, b.channel.QueueBind(b.copies, topic, exchange, false, nil))
	}
	return b
}

func (b *bus) newQueue() string {
	queue, err := b.channel.QueueDeclare("", false, false, true, false, nil)
	testlab.Check(b.t, err)
	return queue.Name
}

func (b *bus) take(queue string) (messages []message) {
	for {
		delivery, ok, err := b.channel.Get(queue, true)
		testlab.Check(b.t, err)
		if !ok {
			return messages
		}
		var e envelope
		var m message
		testlab.Check(b.t, json.Unmarshal(delivery.Body, &e))
		testlab.Check(b.t, json.Unmarshal([]byte(e.Message), &m))
		messages = append(messages, m)
	}
}

// callsFrom returns a host's calls of a method so far.
func (b *bus) callsFrom(h *host, method string) []message {
	b.calls = append(b.calls, b.take(b.copies)...)
	return slices.DeleteFunc(slices.Clone(b.calls), func(m message) bool {
		return m.Method != method || m.Args.Host != h.Name && m.Args.State.Inner.Host != h.Name
	})
}

// said returns what a host has said of a port so far, each word being "up" or "down".
func (b *bus) said(h *host, portID string) (words []string) {
	for _, m := range b.callsFrom(h, "update_device_list") {
		if slices.Contains(m.Args.Up, portID) {
			words = append(words, "up")
		}
		if slices.Contains(m.Args.Down, portID) {
			words = append(words, "down")
		}
	}
	return words
}

// awaitSaid waits until a host has said just this of a port, repeats aside.
func (b *bus) awaitSaid(h *host, portID string, words ...string) {
	testlab.Eventually(b.t, "the reports of port "+portID, func() bool { return slices.Equal(slices.Compact(b.said(h, portID)), words) })
}

// reportedUp returns the ports that a host has reported up so far, with refresh_tunnels or without.
func (b *bus) reportedUp(h *host, refresh bool) (ports []string) {
	for _, m := range b.callsFrom(h, "update_device_list") {
		if m.Args.Refresh == refresh {
			ports = append(ports, m.Args.Up...)
		}
	}
	return ports
}

func (b *bus) publish(exchange, key string, body []byte) {
	testlab.Check(b.t, b.channel.PublishWithContext(context.Background(), exchange, key, false, false,
		amqp.Publishing{ContentType: "application/json", ContentEncoding: "utf-8", Body: body}))
}

func (b *bus) cast(key string, m message) {
	m.Admin, m.Unique = true, rand.Text()
	inner, err := json.Marshal(m)
	testlab.Check(b.t, err)
	body, err := json.Marshal(envelope{"2.0", string(inner)})
	testlab.Check(b.t, err)
	b.publish(exchange, key, body)
}

// call returns the failure in the reply, if any.
func (b *bus) call(key string, m message) (failure string) {
	m.ID, m.ReplyTo = rand.Text(), b.newQueue()
	b.cast(key, m)
	var replies []message
	testlab.Eventually(b.t, "the reply to "+m.Method, func() bool {
		replies = b.take(m.ReplyTo)
		return len(replies) > 0
	})
	return replies[0].Failure
}

// fdb is one network's part of an l2population update.
type fdb struct {
	Segment int                        `json:"segment_id"`
	Type    string                     `json:"network_type"`
	Ports   map[netip.Addr][][2]string `json:"ports"`
}

// entries says that an endpoint wants a network's broadcasts, and has these guests.
func entries(n cloudlab.Network, endpoint netip.Addr, remotes ...testlab.Endpoint) fdb {
	pairs := [][2]string{{"00:00:00:00:00:00", "0.0.0.0"}}
	for _, s := range remotes {
		pairs = append(pairs, [2]string{s.MAC.String(), s.IP.String()})
	}
	return fdb{n.SegmentationID, n.Type, map[netip.Addr][][2]string{endpoint: pairs}}
}

// tell sends one host l2population entries, by network, as the server would, and takes them back when the test ends.
// It makes a call of the cast, to know when the host has them.
func (b *bus) tell(h *host, update map[string]fdb) {
	key := l2popTopic + "." + h.Name
	if failure := b.call(key, message{Method: "add_fdb_entries", Args: arguments{Entries: update}}); failure != "" {
		b.t.Fatalf("%s", failure)
	}
	b.t.Cleanup(func() { b.call(key, message{Method: "remove_fdb_entries", Args: arguments{Entries: update}}) })
}

// absentPeer returns an endpoint that no host has, but to which this one's switch can send. n is from 1 to 9.
func (h *host) absentPeer(n byte) netip.Addr {
	endpoint := netip.AddrFrom4([4]byte{198, 51, 100, 240 + n})
	h.Switch.Appctl("tnl/neigh/set", "br-under", endpoint.String(), "02:00:00:00:64:ff")
	return endpoint
}
