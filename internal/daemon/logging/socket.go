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

var facilities = map[string]int{
	"kern": 0, "": 1, "user": 1, "mail": 2, "daemon": 3, "auth": 4, "syslog": 5, "lpr": 6, "news": 7, "uucp": 8, "cron": 9, "authpriv": 10, "ftp": 11,
	"local0": 16, "local1": 17, "local2": 18, "local3": 19, "local4": 20, "local5": 21, "local6": 22, "local7": 23,
}

var severities = [...]int{
	logrus.PanicLevel: 2, logrus.FatalLevel: 2, logrus.ErrorLevel: 3, logrus.WarnLevel: 4,
	logrus.InfoLevel: 6, logrus.DebugLevel: 7, logrus.TraceLevel: 7,
}

// socket sends messages to a local daemon. The usual clients of syslog and the journal have no deadline,
// and would hang the agent along with the daemon.
type socket struct {
	path    string
	encode  func(e *logrus.Entry, line []byte) []byte
	stderr  io.Writer
	conn    net.Conn
	retryAt time.Time
	failing bool
}

// body is a message without the time and level, which the daemons record themselves.
func body(cfg config.Log, e *logrus.Entry, line []byte) []byte {
	text := bytes.TrimSuffix(line, []byte("\n"))
	if !cfg.UseJSON {
		text = appendMessage(nil, e)
	}
	return text[:min(len(text), maxText)]
}

func newSyslog(path string, cfg config.Log, stderr io.Writer) *socket {
	return &socket{path: path, stderr: stderr, encode: func(e *logrus.Entry, line []byte) []byte {
		return fmt.Appendf(nil, "<%d>%s %s[%d]: %s\n", facilities[cfg.SyslogFacility]<<3|severities[e.Level],
			e.Time.Format(time.Stamp), cfg.Program, os.Getpid(), body(cfg, e, line))
	}}
}

func newJournal(path string, cfg config.Log, stderr io.Writer) *socket {
	return &socket{path: path, stderr: stderr, encode: func(e *logrus.Entry, line []byte) []byte {
		b := fmt.Appendf(nil, "MESSAGE=%s\nPRIORITY=%d\nSYSLOG_FACILITY=%d\nSYSLOG_IDENTIFIER=%s\n",
			body(cfg, e, line), severities[e.Level], facilities[cfg.SyslogFacility], cfg.Program)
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

func (s *socket) send(message []byte) error {
	if s.conn == nil {
		conn, err := net.DialTimeout("unixgram", s.path, sendTimeout)
		if err != nil {
			conn, err = net.DialTimeout("unix", s.path, sendTimeout)
			if err != nil {
				return err
			}
		}
		s.conn = conn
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
