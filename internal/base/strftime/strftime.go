// Package strftime writes times in the formats of C's and Python's strftime, as operators give them for logs.
package strftime

import (
	"fmt"
	"strconv"
	"time"
)

// layouts maps the directives of strftime to Go's.
var layouts = map[byte]string{
	'Y': "2006", 'y': "06", 'm': "01", 'd': "02", 'e': "_2", 'j': "002", 'H': "15", 'I': "03", 'M': "04", 'S': "05",
	'p': "PM", 'a': "Mon", 'A': "Monday", 'b': "Jan", 'h': "Jan", 'B': "January", 'z': "-0700", 'Z': "MST",
	'F': "2006-01-02", 'T': "15:04:05", 'X': "15:04:05", 'R': "15:04", 'D': "01/02/06", 'x': "01/02/06", 'c': time.ANSIC,
}

// Format is a parsed format.
type Format []func([]byte, time.Time) []byte

// Parse refuses a directive that it does not know.
func Parse(text string) (Format, error) {
	var f Format
	for i := 0; i < len(text); i++ {
		c := text[i]
		part := func(b []byte, _ time.Time) []byte { return append(b, c) }
		if c == '%' && i+1 < len(text) {
			i++
			switch directive := text[i]; {
			case directive == 's':
				part = func(b []byte, t time.Time) []byte { return strconv.AppendInt(b, t.Unix(), 10) }
			case layouts[directive] != "":
				part = func(b []byte, t time.Time) []byte { return t.AppendFormat(b, layouts[directive]) }
			case directive != '%':
				return nil, fmt.Errorf("%%%c is not supported; write it like %%Y-%%m-%%d %%H:%%M:%%S", directive)
			}
		}
		f = append(f, part)
	}
	return f, nil
}

// Append adds t to b.
func (f Format) Append(b []byte, t time.Time) []byte {
	for _, part := range f {
		b = part(b, t)
	}
	return b
}
