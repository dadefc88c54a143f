package main

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"net/url"
	"regexp"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// In oslo.messaging, a call and its reply have the same _msg_id, within a JSON string. Casts have none.
var messageID = regexp.MustCompile(`"_msg_id\\": ?\\"([0-9a-f-]+)`)

// startRelay leads to the lab's broker, and tells the clock of each call and reply. It returns its transport_url.
func startRelay(l *cloudlab.Lab, c *clock) string {
	address, err := url.Parse(cloudlab.BrokerURL)
	testlab.Check(l.T(), err)
	broker := address.Host
	listener := l.Controller.Listen("tcp", address.Hostname()+":0")
	go func() {
		for {
			agent, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := l.Controller.Dial("tcp", broker)
			if err != nil {
				_ = agent.Close()
				continue
			}
			go func() {
				const protocolHeader = 8
				_, _ = io.CopyN(server, agent, protocolHeader) // A failure shows in the next read.
				forward(agent, server, c.called)
			}()
			go forward(server, agent, c.answered)
		}
	}()
	address.Host = listener.Addr().String()
	return address.String()
}

// forward copies AMQP 0-9-1 frames, and calls seen with a message's id before its last frame goes on.
func forward(from, to net.Conn, seen func(id string)) {
	const (
		headerSize               = 7
		contentHeader, bodyFrame = 2, 3
	)
	// The reply that lets a stopped agent go on may be behind more pushes than its socket holds.
	queue := make(chan []byte, 1<<16)
	defer close(queue)
	go func() {
		for frame := range queue {
			_, _ = to.Write(frame) // A failure shows in the other direction's read.
		}
		_ = to.Close()
	}()

	type message struct {
		size int
		body []byte
	}
	channels := map[uint16]message{}
	for reader := bufio.NewReader(from); ; {
		header, err := reader.Peek(headerSize)
		if err != nil {
			return
		}
		frame := make([]byte, headerSize+binary.BigEndian.Uint32(header[3:])+1)
		if _, err := io.ReadFull(reader, frame); err != nil {
			return
		}
		switch channel, payload := binary.BigEndian.Uint16(frame[1:]), frame[headerSize:len(frame)-1]; frame[0] {
		case contentHeader:
			channels[channel] = message{size: int(binary.BigEndian.Uint64(payload[4:]))}
		case bodyFrame:
			m := channels[channel]
			m.body = append(m.body, payload...)
			channels[channel] = m
			if len(m.body) < m.size {
				break
			}
			if match := messageID.FindSubmatch(m.body); match != nil {
				seen(string(match[1]))
			}
		}
		queue <- frame
	}
}
