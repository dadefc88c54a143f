package openflow

import (
	"bufio"
	"context"
	"net"
	"slices"
)

// SetReadOnly makes the connection one that cannot change the switch, for good. Only questions are sent from now
// on: a write seems to succeed, and the changes of others are no longer reported.
func (c *Conn) SetReadOnly() { c.readOnly.Store(true) }

// ReadOnly reports whether SetReadOnly has been called.
func (c *Conn) ReadOnly() bool { return c.readOnly.Load() }

// onlyReads returns those of the messages in b that are known to change nothing.
func onlyReads(b []byte) (reads []byte) {
	for len(b) >= headerSize {
		msg := b[:min(max(int(be.Uint16(b[2:])), headerSize), len(b))]
		b = b[len(msg):]
		switch msg[1] {
		case typeHello, typeEchoRequest, typeEchoReply, typeFeaturesRequest, typeBarrierRequest:
			reads = append(reads, msg...)
		case typeMultipartRequest:
			switch be.Uint16(msg[headerSize:]) {
			case multipartFlows, multipartMonitor, multipartGroupDesc, multipartMeterDesc:
				reads = append(reads, msg...)
			}
		}
	}
	return reads
}

// EmptyBridge returns a read-only connection to a bridge that does not exist yet, and so has nothing to list.
func EmptyBridge(ctx context.Context) (*Conn, error) {
	near, far := net.Pipe()
	go answerAsEmpty(far)
	c, err := Handshake(ctx, near, Handlers{})
	if err == nil {
		c.SetReadOnly()
	}
	return c, err
}

// answerAsEmpty returns when the other end is closed.
func answerAsEmpty(socket net.Conn) {
	defer func() { _ = socket.Close() }()
	for in := bufio.NewReaderSize(socket, maxMessage); ; {
		msg, err := nextMessage(in)
		if err != nil {
			return
		}
		var body []byte
		kind := msg[1] + 1 // A reply's type follows its request's.
		switch msg[1] {
		case typeHello:
			kind = typeHello
			body = msg[headerSize:]
		case typeFeaturesRequest:
			body = zeros[:]
		case typeMultipartRequest:
			body = msg[headerSize:multipartSize]
		}
		reply := slices.Concat(appendHeader(nil, kind, headerSize+len(body), be.Uint32(msg[4:])), body)
		if _, err := socket.Write(reply); err != nil {
			return
		}
	}
}
