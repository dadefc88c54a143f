package logging

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/base/strftime"
	"github.com/l2agent/l2agent/internal/daemon/config"
)

// textFormatter starts a line as oslo.log does, with time, process id and level, so that operators'
// patterns still match.
type textFormatter struct {
	date strftime.Format
	pid  int
}

func newFormatter(h config.LogHandler) (logrus.Formatter, error) {
	if h.JSON {
		return &logrus.JSONFormatter{TimestampFormat: "2006-01-02T15:04:05.000Z07:00"}, nil
	}
	date, err := strftime.Parse(cmp.Or(h.DateFormat, "%F %T"))
	return &textFormatter{date: date, pid: os.Getpid()}, err
}

func (f *textFormatter) Format(e *logrus.Entry) ([]byte, error) {
	b := f.date.Append(make([]byte, 0, 256), e.Time)
	level := strings.ToUpper(e.Level.String())
	if e.Level <= logrus.FatalLevel {
		level = "CRITICAL"
	}
	b = fmt.Appendf(b, ".%03d %d %s ", e.Time.Nanosecond()/1e6, f.pid, level)
	return append(appendMessage(b, e), '\n'), nil
}

// appendMessage writes the message and its fields, quoted so that they can forge neither a line nor a field.
func appendMessage(b []byte, e *logrus.Entry) []byte {
	b = appendText(b, e.Message, "")
	for _, key := range slices.Sorted(maps.Keys(e.Data)) {
		b = appendText(append(b, ' '), key, ` "=`)
		b = appendText(append(b, '='), fmt.Sprint(e.Data[key]), ` "=`)
	}
	return b
}

func appendText(b []byte, s, special string) []byte {
	if s == "" || !utf8.ValidString(s) || strings.ContainsAny(s, special) || strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.AppendQuote(b, s)
	}
	return append(b, s...)
}
