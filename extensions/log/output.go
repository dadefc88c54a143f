package log

import (
	"cmp"
	"fmt"
	"log/syslog"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
)

// loggerName is the one in Neutron's lines, by which tools pick them out.
const loggerName = "neutron.services.logapi.drivers.openvswitch.ovs_firewall_log"

type event struct {
	at                            time.Time
	action, project, port, packet string
	logs                          []string
}

func (ev event) message() string {
	ids := make([]string, len(ev.logs))
	for i, id := range ev.logs {
		ids[i] = "'" + escape(id) + "'"
	}
	return fmt.Sprintf("action=%s project_id=%s log_resource_ids=[%s] vm_port=%s pkt=%s",
		ev.action, escape(cmp.Or(ev.project, "None")), strings.Join(ids, ", "), escape(ev.port), ev.packet)
}

// escape keeps an id, which in a standalone file is any text, from forging a field or a line.
func escape(id string) string {
	var b strings.Builder
	for _, r := range id {
		switch {
		case strings.ContainsRune(` '\=[]`, r):
			fmt.Fprintf(&b, `\x%02x`, r)
		case strconv.IsPrint(r):
			b.WriteRune(r)
		default:
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

type output interface {
	write(event) error
	close()
}

// fileOutput appends to a file, and follows its name when it is rotated.
type fileOutput struct {
	path   string
	file   *os.File
	opened os.FileInfo
}

func (o *fileOutput) open() error {
	if now, err := os.Stat(o.path); err == nil && o.file != nil && os.SameFile(now, o.opened) {
		return nil
	}
	o.close()
	file, err := os.OpenFile(o.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
	if err != nil {
		return fileFault(err)
	}
	o.file = file
	o.opened, err = file.Stat()
	return fileFault(err)
}

func fileFault(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("events are lost until [%s] local_output_log_base can be written: %w", section, err)
}

func (o *fileOutput) write(ev event) error {
	if err := o.open(); err != nil {
		return err
	}
	_, err := fmt.Fprintf(o.file, "%s %d INFO %s [-] %s\n", ev.at.Format("2006-01-02 15:04:05.000"), os.Getpid(), loggerName, ev.message())
	return fileFault(err)
}

func (o *fileOutput) close() {
	if o.file != nil {
		_ = o.file.Close()
		o.file = nil
	}
}

// syslogOutput writes to syslog, or to the agent's log while there is none.
type syslogOutput struct {
	dial     func() (*syslog.Writer, error)
	fallback *logrus.Entry
	writer   *syslog.Writer
}

func dialSyslog() (*syslog.Writer, error) { return syslog.New(syslog.LOG_USER|syslog.LOG_INFO, "") }

func (o *syslogOutput) write(ev event) error {
	if o.writer == nil {
		o.writer, _ = o.dial() // It is nil after a failure.
	}
	if o.writer == nil || o.writer.Info(ev.message()) != nil {
		o.fallback.Info(ev.message())
	}
	return nil
}

func (o *syslogOutput) close() {
	if o.writer != nil {
		_ = o.writer.Close()
	}
}
