package limits_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// publish sends a push of ports, again and again until the agent's queue is there to take it.
func publish(t *testing.T, url, body string) {
	t.Helper()
	testlab.Eventually(t, "the agent's queue to take a message", func() bool {
		conn, err := amqp.Dial(url)
		if err != nil {
			return false
		}
		defer conn.Close()
		ch, err := conn.Channel()
		if err != nil || ch.Confirm(false) != nil {
			return false
		}
		returned := ch.NotifyReturn(make(chan amqp.Return, 1))
		sent, err := ch.PublishWithDeferredConfirm("neutron-vo-Port-1.7_fanout", "", true, false, amqp.Publishing{Body: []byte(body)})
		return err == nil && sent.Wait() && len(returned) == 0
	})
}

func push(objects string) string {
	message := `{"method":"push","version":"1.1","args":{"event_type":"updated","resource_list":[` + objects + `]}}`
	return `{"oslo.version":"2.0","oslo.message":` + strconv.Quote(message) + `}`
}

// The guests are wired from a file. The agent then moves to a bus with no server on it, and so must leave them as they are.
func TestBusMessages(t *testing.T) {
	address := "127.0.0.1:" + testlab.FreePort(t)
	awaitBroker := cloudlab.LaunchBroker(t, cloudlab.BrokerOptions{
		Dir: testlab.TempDir(t), Address: address, Config: "listeners.tcp.1 = " + address + "\ndefault_user = lab\ndefault_pass = lab\n",
	})
	h := startHost(t, refusalCap, options)
	awaitBroker()
	h.Agent.Stop()
	controller := testlab.FreePort(t)
	h.Write(testlab.ConfigFile, fmt.Sprintf("[DEFAULT]\nhost = %s\nstate_path = %s\ntransport_url = rabbit://lab:lab@%s/\n"+
		"[securitygroup]\nfirewall_driver = noop\n[static_flows]\npath = %s\n[ovs]\novsdb_connection = %s\nof_listen_address = 127.0.0.1\nof_listen_port = %s\n%s",
		testlab.HostName, h.Dir, address, h.Path("static-flows.yaml"), h.DB(), controller, options))
	h.Agent.Start()

	expectDrop := func(c badFile) {
		before := strings.Count(h.Agent.Log(), c.want)
		publish(t, "amqp://lab:lab@"+address, c.content)
		testlab.Eventually(t, c.name+" to be dropped with "+c.want, func() bool {
			return !h.Agent.Running() || strings.Count(h.Agent.Log(), c.want) > before
		})
		h.expectWell(c.name)
	}
	for _, c := range []badFile{
		{"a deep envelope", strings.Repeat("[", mib), "limit of 10000 levels"},
		{"a huge message", push(strings.Repeat(" ", 24*mib)), "limit of 16 MiB"},
		{"a deep message", push(strings.Repeat("[", 4*mib) + strings.Repeat("]", 4*mib)), "limit of 10000 levels"},
		{"too many objects", push(strings.Repeat("0,", 7*mib) + "0"), "limit of 1048576 values"},
	} {
		expectDrop(c)
	}

	h.Agent.Stop()
	h = h.under(fullCap)
	h.Agent.Start()
	// None of its objects is a port, so the count of those dropped shows when the handler has read them all.
	const count = mib - 10
	objects := strings.Repeat("0,", count-1) + "0"
	expectDrop(badFile{"the largest message", push(strings.Repeat(" ", 16*mib-len(push(objects))) + objects), `origin="Port "`})
	h.AwaitStatus("every object to be read", func(s control.Status) bool { return s.Source.Dropped == count })
	h.expectWell("the largest message")
}
