package logging

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/daemon/config"
)

// logFile is the log file. Rotated files are named as Python names them, so that the two agents clean
// up after each other.
type logFile struct {
	path   string
	cfg    config.Rotation
	stderr io.Writer
	file   *os.File
	// since is the start of the present interval of rotation.
	since time.Time
	// retryAt puts off the next rotation after one has failed.
	retryAt time.Time
	// lost counts the messages that could not be written since the last that could.
	lost int
	// torn is true if the file ends in the middle of a line.
	torn bool
}

func openLogFile(path string, cfg config.Rotation, stderr io.Writer) (*logFile, error) {
	f := &logFile{path: path, cfg: cfg, stderr: stderr, since: time.Now()}
	if info, err := os.Stat(path); err == nil {
		f.since = info.ModTime()
	}
	err := f.open()
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		err = nil // A full disk is no reason to leave guests unwired. Each message tries again.
	}
	return f, err
}

func (f *logFile) open() error {
	file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
	if err != nil {
		return fmt.Errorf("cannot open the log file: %w; create its folder for the agent's user, or name another file", err)
	}
	if f.file != nil {
		_ = f.file.Close()
	}
	f.file = file
	return nil
}

func (f *logFile) Close() error {
	if f.file == nil {
		return nil
	}
	return f.file.Close()
}

func (f *logFile) write(e *logrus.Entry, line []byte) {
	if f.file == nil {
		if err := f.open(); err != nil {
			f.drop(err)
			return
		}
	}
	if !e.Time.Before(f.retryAt) {
		if err := f.maintain(e.Time, len(line)); err != nil {
			f.retryAt = e.Time.Add(time.Minute)
			_, _ = fmt.Fprintf(f.stderr, "the log goes on in its old file: %v\n", err)
		}
	}
	if f.torn {
		line = append([]byte("\n"), line...)
	}
	n, err := f.file.Write(line)
	if n > 0 {
		f.torn = line[n-1] != '\n'
	}
	switch {
	case err != nil:
		f.drop(err)
	case f.lost > 0:
		_, _ = fmt.Fprintf(f.stderr, "%s can be written again; messages dropped: %d\n", f.path, f.lost)
		f.lost = 0
	}
}

func (f *logFile) drop(err error) {
	f.lost++
	if f.lost == 1 {
		_, _ = fmt.Fprintf(f.stderr, "log messages are being dropped: %v\n", err)
	}
}

// maintain follows a file that was moved away, and rotates one that is due.
func (f *logFile) maintain(now time.Time, pending int) error {
	info, err := f.file.Stat()
	if err != nil {
		return err
	}
	rotates := f.cfg.Type == "size" || f.cfg.Type == "interval"
	named, err := os.Lstat(f.path)
	if err == nil && !named.Mode().IsRegular() {
		// A device or a link, such as /dev/stdout, is not ours to rename.
		rotates = false
		named, err = os.Stat(f.path)
	}
	if (f.cfg.Watch || !rotates) && (err != nil || !os.SameFile(info, named)) {
		return f.open()
	}
	limit := f.cfg.MaxBytes
	switch {
	case !rotates:
	case f.cfg.Type == "interval" && !now.Before(f.due()):
		return f.rotateByTime(now)
	case f.cfg.Type == "size" && limit > 0 && f.cfg.MaxFiles > 0 && info.Size() > 0 && info.Size()+int64(pending) > limit:
		return f.rotateBySize()
	}
	return nil
}

func (f *logFile) rotateBySize() error {
	numbered := func(n int) string { return fmt.Sprintf("%s.%d", f.path, n) }
	last := 1
	for ; last < f.cfg.MaxFiles; last++ {
		if _, err := os.Lstat(numbered(last)); err != nil {
			break
		}
	}
	for n := last; n > 1; n-- {
		if err := os.Rename(numbered(n-1), numbered(n)); err != nil {
			return err
		}
	}
	return f.moveTo(numbered(1))
}

func (f *logFile) moveTo(name string) error {
	if err := os.Rename(f.path, name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return f.open()
}

// due returns the end of the present interval.
func (f *logFile) due() time.Time {
	midnightAfter := func(days int) time.Time {
		y, m, d := f.since.Date()
		return time.Date(y, m, d+days, 0, 0, 0, 0, f.since.Location())
	}
	unit := 24 * time.Hour
	switch f.cfg.IntervalType {
	case "midnight":
		return midnightAfter(max(f.cfg.Interval, 1))
	case "weekday":
		// At the end of that day. Python counts from Monday, and Go from Sunday.
		return midnightAfter((f.cfg.Interval+8-int(f.since.Weekday()))%7 + 1)
	case "seconds":
		unit = time.Second
	case "minutes":
		unit = time.Minute
	case "hours":
		unit = time.Hour
	}
	return f.since.Add(time.Duration(max(f.cfg.Interval, 1)) * unit)
}

var dateSuffix = regexp.MustCompile(`^\d{4}-\d\d-\d\d(_\d\d(-\d\d){0,2})?$`)

func (f *logFile) rotateByTime(now time.Time) error {
	const full = "2006-01-02_15-04-05"
	layout, ok := map[string]string{"seconds": full, "minutes": "2006-01-02_15-04", "hours": "2006-01-02_15"}[f.cfg.IntervalType]
	if !ok {
		layout = time.DateOnly
	}
	name := f.path + "." + f.since.Format(layout)
	if _, err := os.Lstat(name); err == nil {
		name = f.path + "." + now.Format(full)
	}
	if err := f.moveTo(name); err != nil {
		return err
	}
	f.since = now

	dir := filepath.Dir(f.path)
	entries, err := os.ReadDir(dir)
	var old []string
	for _, entry := range entries {
		if suffix, ok := strings.CutPrefix(entry.Name(), filepath.Base(f.path)+"."); ok && dateSuffix.MatchString(suffix) {
			old = append(old, entry.Name())
		}
	}
	for ; f.cfg.MaxFiles > 0 && len(old) > f.cfg.MaxFiles; old = old[1:] {
		err = errors.Join(err, os.Remove(filepath.Join(dir, old[0])))
	}
	return err
}
