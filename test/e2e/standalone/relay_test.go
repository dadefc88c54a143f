package standalone_test

import (
	"encoding/binary"
	"io"
	"net"
	"os"
	"sync/atomic"
)

// flushRelay stands between the agent and br-int, and watches the requests to flush an address's connections.
type flushRelay struct {
	seen atomic.Int32
	// refuse has them answered with an error.
	refuse atomic.Bool
}

// relayFlushes takes over br-int's socket, for connections that are made from now on.
func (h host) relayFlushes() *flushRelay {
	h.t.Helper()
	socket, behind := h.MgmtSocket("br-int"), h.Path("behind.mgmt")
	err := os.Rename(socket, behind)
	h.check(err == nil, "moving the bridge's socket: %v", err)
	listener, err := net.Listen("unix", socket)
	h.check(err == nil, "listening as the bridge: %v", err)
	h.t.Cleanup(func() { _ = listener.Close() })
	r := &flushRelay{}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go r.serve(client, behind)
		}
	}()
	return r
}

func (r *flushRelay) serve(client net.Conn, socket string) {
	defer func() { _ = client.Close() }()
	bridge, err := net.Dial("unix", socket)
	if err != nil {
		return
	}
	defer func() { _ = bridge.Close() }()
	go relayMessages(bridge, func(message []byte) { _, _ = client.Write(message) })
	relayMessages(client, func(message []byte) {
		const experimenter, flush = 4, 32
		isFlush := message[1] == experimenter && binary.BigEndian.Uint32(message[12:]) == flush
		if isFlush {
			r.seen.Add(1)
		}
		if isFlush && r.refuse.Load() {
			_, _ = client.Write(notPermitted(message))
		} else {
			_, _ = bridge.Write(message)
		}
	})
}

// notPermitted returns the OpenFlow error that refuses a request.
func notPermitted(request []byte) []byte {
	return []byte{request[0], 1, 0, 12, request[4], request[5], request[6], request[7], 0, 1, 0, 5}
}

// relayMessages calls each for every OpenFlow message, until the connection ends.
func relayMessages(from net.Conn, each func(message []byte)) {
	for {
		header := make([]byte, 8)
		_, err := io.ReadFull(from, header)
		if err != nil {
			return
		}
		body := make([]byte, int(binary.BigEndian.Uint16(header[2:]))-len(header))
		_, err = io.ReadFull(from, body)
		if err != nil {
			return
		}
		each(append(header, body...))
	}
}
