package agentctl

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/l2agent/l2agent/internal/base/table"
	"github.com/l2agent/l2agent/internal/daemon/control"
)

func printJSON[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// printJSONLine is for the items of a stream.
func printJSONLine[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

func createPrivate(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("%s exists already; remove it, or name another file", path)
	}
	return file, err
}

func number[T int | uint32 | uint64](n T) string { return fmt.Sprint(n) }

// optional shows zero as absent.
func optional[T int | uint32](n T) string {
	if n == 0 {
		return ""
	}
	return number(n)
}

// remark tells the user something that is not part of the answer. It does not repeat itself.
func (s *session) remark(format string, args ...any) {
	if line := table.Printable(fmt.Sprintf(format, args...)); line != s.lastRemark {
		s.lastRemark = line
		_, _ = fmt.Fprintln(s.stderr, "agentctl:", line)
	}
}

// listFromMonitor prints the list at a route, with a warning if it may be out of date.
func listFromMonitor[T any](ctx context.Context, s *session, c *control.Client, route string, heading []string, cells func(T) []string) error {
	list, err := control.Get[[]T](ctx, c, route)
	if err != nil {
		return err
	}
	if status, err := control.Get[control.MonitorStatus](ctx, c, control.RouteMonitorStatus); err == nil &&
		(!status.Northbound.Connected || !status.Southbound.Connected) {
		_, _ = fmt.Fprintf(s.stderr, "agentctl: this may be out of date: %s\n", table.Printable(strings.Join(status.Problems, "; ")))
	}
	if s.json {
		return printJSON(s.stdout, list)
	}
	t := table.New(s.stdout, heading...)
	for _, item := range list {
		t.Row(cells(item)...)
	}
	return t.Flush()
}
