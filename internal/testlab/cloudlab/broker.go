package cloudlab

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/l2agent/l2agent/internal/testlab"
)

// AMQPPort is that of the first broker; the others have those that follow.
const AMQPPort = 5672

var (
	// BrokerURL is the transport_url of every lab, valid on its hosts and on the controller.
	BrokerURL = transportURL()
	// AMQPURL is the first of the brokers for amqp091; pass it the controller's Dial too.
	AMQPURL = "amqp://" + brokerAddress(0) + "/"
)

func brokerAddress(node int) string { return fmt.Sprintf("lab:lab@%s:%d", controllerIP, AMQPPort+node) }

func transportURL() string {
	var nodes []string
	for node := range testlab.Brokers() {
		nodes = append(nodes, brokerAddress(node))
	}
	return "rabbit://" + strings.Join(nodes, ",") + "/"
}

// QueueOptions returns the INI text that gives a program on the node the platform's kind of queues.
func (n *Node) QueueOptions() string {
	if !testlab.QuorumQueues.Present {
		return ""
	}
	// The queue manager keeps a file in /dev/shm under this hostname, which no other lab has.
	return `[oslo_messaging_rabbit]
rabbit_quorum_queue = true
rabbit_transient_quorum_queue = true
rabbit_stream_fanout = true
rabbit_qos_prefetch_count = 1
use_queue_manager = true
hostname = ` + n.Netns + "\n"
}

// prepareBroker describes one node of RabbitMQ. Any others join the first.
func (c *Controller) prepareBroker(node int) *testlab.Process {
	name := fmt.Sprint("rabbitmq", node)
	conf := fmt.Sprintf("default_user = lab\ndefault_pass = lab\nlisteners.tcp.default = %d\n", AMQPPort+node)
	if node > 0 {
		// RabbitMQ 4 does not trust a list that lacks the node itself.
		conf += "cluster_formation.peer_discovery_backend = classic_config\n" +
			"cluster_formation.classic_config.nodes.1 = rabbitmq0@localhost\n" +
			"cluster_formation.classic_config.nodes.2 = " + name + "@localhost\n"
	}
	broker := rabbitNode{name: name, home: c.Dir, config: conf, distPort: strconv.Itoa(20000 + AMQPPort + node), erlangFlags: "+S 1:1"}
	return c.process(name, func() bool { return c.consumed(node) }, "env", append(broker.prepare(c.lab.t), rabbitServer)...)
}

// consumed reports whether a node of the broker is up and each queue has a consumer.
func (c *Controller) consumed(node int, queues ...string) bool {
	conn, err := amqp.DialConfig("amqp://"+brokerAddress(node)+"/", amqp.Config{Dial: func(network, address string) (net.Conn, error) {
		socket, err := c.Dial(network, address)
		if err != nil {
			return nil, err
		}
		return socket, socket.SetDeadline(time.Now().Add(10 * time.Second))
	}})
	if err != nil {
		return false
	}
	defer func() { _ = conn.Close() }()
	channel, err := conn.Channel()
	if err != nil {
		return false
	}
	for _, name := range queues {
		if q, err := channel.QueueDeclarePassive(name, false, false, false, false, nil); err != nil || q.Consumers == 0 {
			return false
		}
	}
	return true
}
