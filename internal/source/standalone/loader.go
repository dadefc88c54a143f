package standalone

import (
	"errors"
	"time"

	"github.com/l2agent/l2agent/rpc/resource"
)

// errUnconfirmed means that a file is gone, but not yet for confirmPause.
var errUnconfirmed = errors.New("a file has just been removed")

// unreadableError is a failure to read, whose cause may pass with no change to a file.
type unreadableError struct{ error }

func (e unreadableError) Unwrap() error { return e.error }

// loader makes a view of the files again and again, with as little work as each edit allows.
type loader struct {
	opts  Options
	kinds []resource.Kind
	// inForce holds the files of the last view.
	inForce versions
	// index goes with inForce. Without one, the next load reads and checks everything.
	index        *index
	missingSince time.Time
}

// load returns the view of the files as they are now.
func (l *loader) load() (*view, error) {
	if l.index != nil {
		changed, present, err := l.read(l.inForce)
		if err != nil {
			return nil, err
		}
		v, ok := l.index.update(changed, present)
		if ok {
			l.inForce = present
			l.missingSince = time.Time{}
			return v, nil
		}
		l.index = nil
	}

	files, present, err := l.read(nil)
	if err != nil {
		return nil, err
	}
	l.missingSince = time.Time{}
	v, x, err := loadWhole(files, l.opts, l.kinds)
	if err != nil {
		return nil, err
	}
	l.inForce, l.index = present, x
	return v, nil
}

func (l *loader) read(known versions) ([]file, versions, error) {
	files, present, err := readChanged(l.opts.Path, known)
	if err != nil {
		return nil, nil, unreadableError{err}
	}
	if present.lacksAny(l.inForce) {
		if l.missingSince.IsZero() {
			l.missingSince = time.Now()
		}
		if time.Since(l.missingSince) < confirmPause {
			return nil, nil, errUnconfirmed
		}
	}
	return files, present, nil
}
