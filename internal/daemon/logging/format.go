package logging

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/sirupsen/logrus"
)

// layouts maps the directives of strftime to Go's.
var layouts = map[byte]string{
	'Y': "2006", 'y': "06", 'm': "01", 'd': "02", 'e': "_2", 'j': "002", 'H': "15", 'I': "03", 'M': "04", 'S': "05",
	'p': "PM", 'a': "Mon", 'A': "Monday", 'b': "Jan", 'h': "Jan", 'B': "January", 'z': "-0700", 'Z': "MST",
	'F': "2006-01-02", 'T': "15:04:05", 'X': "15:04:05", 'R': "15:04", 'D': "01/02/06", 'x': "01/02/06", 'c': time.ANSIC,
}

// textFormatter starts a line as oslo.log does, with time, process id and level, so that operators'
// patterns still match.
type textFormatter struct {
	date []func([]byte, time.Time) []byte
	pid  int
}

func newTextFormatter(dateFormat string) (*textFormatter, error) {
	if dateFormat == "" {
		dateFormat = "%F %T"
	}
	f := &textFormatter{pid: os.Getpid()}
	for i := 0; i < len(dateFormat); i++ {
		c := dateFormat[i]
		part := func(b []byte, _ time.Time) []byte { return append(b, c) }
		if c == '%' && i+1 < len(dateFormat) {
			i++
			switch directive := dateFormat[i]; {
			case directive == 's':
				part = func(b []byte, t time.Time) []byte { return strconv.AppendInt(b, t.Unix(), 10) }
			case layouts[directive] != "":
				part = func(b []byte, t time.Time) []byte { return t.AppendFormat(b, layouts[directive]) }
			case directive != '%':
				return nil, fmt.Errorf("[DEFAULT] log_date_format: %%%c is not supported; write it like %%Y-%%m-%%d %%H:%%M:%%S", directive)
			}
		}
		f.date = append(f.date, part)
	}
	return f, nil
}

func (f *textFormatter) Format(e *logrus.Entry) ([]byte, error) {
	b := make([]byte, 0, 256)
	for _, part := range f.date {
		b = part(b, e.Time)
	}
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
