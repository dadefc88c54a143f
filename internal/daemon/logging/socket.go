package logging

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/daemon/config"
)

const (
	// A daemon that has stopped reading costs sendTimeout once in each retryPause.
	sendTimeout = 100 * time.Millisecond
	retryPause  = 5 * time.Second
	// maxText keeps a message within one datagram.
	maxText = 32 << 10
)

var severities = [...]int{
	logrus.PanicLevel: 2, logrus.FatalLevel: 2, logrus.ErrorLevel: 3, logrus.WarnLevel: 4,
	logrus.InfoLevel: 6, logrus.DebugLevel: 7, logrus.TraceLevel: 7,
}

// socket sends messages to a daemon. The usual clients of syslog and the journal have no deadline,
// and would hang the agent along with the daemon.
type socket struct {
	address string
	// networks are tried in order.
	networks []string
	encode   func(e *logrus.Entry, line []byte) []byte
	stderr   io.Writer
	conn     net.Conn
	retryAt  time.Time
	failing  bool
}

// body is a message without the time and level, which the daemons record themselves.
func body(h config.LogHandler, e *logrus.Entry, line []byte) []byte {
	text := bytes.TrimSuffix(line, []byte("\n"))
	if !h.JSON {
		text = appendMessage(nil, e)
	}
	return text[:min(len(text), maxText)]
}

func networksOf(h config.LogHandler) []string {
	if h.Kind == config.LogToRemoteSyslog {
		return []string{"udp"}
	}
	return []string{"unixgram", "unix"}
}

func newSyslog(h config.LogHandler, program string, stderr io.Writer) *socket {
	return &socket{address: h.Address, networks: networksOf(h), stderr: stderr, encode: func(e *logrus.Entry, line []byte) []byte {
		return fmt.Appendf(nil, "<%d>%s %s[%d]: %s\n", h.Facility<<3|severities[e.Level],
			e.Time.Format(time.Stamp), program, os.Getpid(), body(h, e, line))
	}}
}

func newJournal(h config.LogHandler, program string, stderr io.Writer) *socket {
	return &socket{address: h.Address, networks: networksOf(h), stderr: stderr, encode: func(e *logrus.Entry, line []byte) []byte {
		b := fmt.Appendf(nil, "MESSAGE=%s\nPRIORITY=%d\nSYSLOG_FACILITY=%d\nSYSLOG_IDENTIFIER=%s\n",
			body(h, e, line), severities[e.Level], h.Facility, program)
		for key, value := range e.Data {
			// The prefix keeps a field from posing as one of the journal's own.
			text := fmt.Sprint(value)
			b = append(b, "L2AGENT_"+strings.Map(journalRune, strings.ToUpper(key))+"="...)
			b = append(appendText(b, text[:min(len(text), 1024)], ""), '\n')
		}
		return b
	}}
}

func journalRune(r rune) rune {
	if r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' {
		return r
	}
	return '_'
}

func (s *socket) write(e *logrus.Entry, line []byte) {
	if time.Now().Before(s.retryAt) {
		return
	}
	message := s.encode(e, line)
	err := s.send(message)
	if err != nil && !os.IsTimeout(err) {
		// A daemon that has restarted has a new socket.
		err = s.send(message)
	}
	if err != nil {
		s.retryAt = time.Now().Add(retryPause)
		if !s.failing {
			_, _ = fmt.Fprintf(s.stderr, "log messages are being dropped: %v\n", err)
		}
	}
	s.failing = err != nil
}

func (s *socket) connect() (err error) {
	for _, network := range s.networks {
		s.conn, err = net.DialTimeout(network, s.address, sendTimeout)
		if err == nil {
			break
		}
	}
	return err
}

func (s *socket) send(message []byte) error {
	if s.conn == nil {
		if err := s.connect(); err != nil {
			return err
		}
	}
	_ = s.conn.SetWriteDeadline(time.Now().Add(sendTimeout))
	_, err := s.conn.Write(message)
	if err != nil {
		_ = s.Close()
	}
	return err
}

func (s *socket) Close() error {
	conn := s.conn
	s.conn = nil
	if conn == nil {
		return nil
	}
	return conn.Close()
}
