package dnsforwarder

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/netip"
	"time"
)

// A message is passed on as it is. Only these parts of its header (RFC 1035, 4.1.1) are read.
const (
	headerSize, idSize = 12, 2
	flagsAt            = 2
	flagResponse       = 0x80
	flagTruncated      = 0x02

	maxAnswer = 1<<16 - 1
)

func isQuery(message []byte) bool {
	return len(message) >= headerSize && message[flagsAt]&flagResponse == 0
}

// truncated returns the answer that says that the real one is too large.
func truncated(query []byte) []byte {
	answer := bytes.Clone(query)
	answer[flagsAt] |= flagResponse | flagTruncated
	return answer
}

// resolve returns the first resolver's answer.
func (e *extension) resolve(query []byte) ([]byte, error) {
	var errs []error
	for _, upstream := range e.upstreams {
		answer, err := e.ask(upstream, query)
		if err == nil {
			return answer, nil
		}
		errs = append(errs, err)
	}
	return nil, errors.Join(errs...)
}

// ask uses a socket of its own, so that no answer can go to another guest.
func (e *extension) ask(upstream netip.AddrPort, query []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(e.life, time.Duration(e.timeoutSeconds)*time.Second)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "udp", upstream.String())
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	if _, err := conn.Write(query); err != nil {
		return nil, err
	}
	buffer := make([]byte, maxAnswer)
	for {
		n, err := conn.Read(buffer)
		if err != nil {
			return nil, err
		}
		if n >= headerSize && !isQuery(buffer[:n]) && bytes.HasPrefix(buffer, query[:idSize]) {
			return buffer[:n], nil
		}
	}
}
