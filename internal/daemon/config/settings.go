package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/viper"
)

const (
	maxFileSize = 4 << 20
	maxItems    = 10_000
)

// settings holds the text of all assignments, and the options that claim them.
//
// Viper decides which assignment is in force: an override beats the files, a later file an earlier one, and any
// of them the default. Its values are *entry, so that a fault can name its place.
type settings struct {
	viper *viper.Viper
	codec *iniCodec
	// entries holds every assignment in the order of reading, also those that are overridden.
	entries []*entry
	// options is in the table's order; byKey also holds the aliases.
	options []*option
	byKey   map[string]*option
}

func newSettings(options []*option) *settings {
	codec := &iniCodec{options: options}
	codecs := viper.NewCodecRegistry()
	_ = codecs.RegisterCodec("ini", codec) // It cannot fail.
	// Names may hold dots, so the delimiter is one that they cannot hold.
	v := viper.NewWithOptions(viper.WithCodecRegistry(codecs), viper.KeyDelimiter("\n"))
	v.SetConfigType("ini")
	s := &settings{viper: v, codec: codec, byKey: map[string]*option{}}
	for _, o := range options {
		s.declare(o)
	}
	return s
}

func (s *settings) declare(o *option) {
	s.options = append(s.options, o)
	s.byKey[o.key()] = o
	s.viper.SetDefault(o.key(), &entry{value: o.def})
	for _, alias := range o.aliasKeys() {
		s.byKey[alias] = o
		s.viper.RegisterAlias(alias, o.key())
	}
}

func (s *settings) readFile(path string) error {
	data, err := readLimited(path)
	if err != nil {
		return err
	}
	return s.read(path, data)
}

func readLimited(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the configuration: %w", err)
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("cannot read the configuration: %w", err)
	}
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%s is over the limit of %d MiB for a configuration file", path, maxFileSize>>20)
	}
	return data, nil
}

func (s *settings) read(path string, data []byte) error {
	s.codec.file = path
	s.codec.room = maxEntries - len(s.entries)
	if err := s.viper.MergeConfig(bytes.NewReader(data)); err != nil {
		if cause := errors.Unwrap(err); cause != nil {
			err = cause
		}
		return fmt.Errorf("%s: %w", path, err)
	}
	s.entries = append(s.entries, s.codec.entries...)
	return errors.Join(s.codec.faults...)
}

// override adds a variable or a flag, which beats the files and all earlier overrides.
func (s *settings) override(group, name, value, place string) {
	e := &entry{group: group, name: name, value: value, place: place}
	s.entries = append(s.entries, e)
	s.viper.Set(key(group, name), e)
}

// inForce returns the entry for a key, which has no place if it is a default. It is nil for an unknown key.
func (s *settings) inForce(key string) *entry {
	e, _ := s.viper.Get(key).(*entry)
	return e
}

// lookup returns the operator's assignment to a declared option, or nil if there is none.
func (s *settings) lookup(o *option) *entry {
	if e := s.inForce(o.key()); e.place != "" {
		return e
	}
	return nil
}

// apply gives an option of the table its value.
func (s *settings) apply(o *option) error {
	if o.support == noEffect {
		return nil
	}
	text := s.inForce(o.key()).value
	if text == "" && o.value.emptyIsDefault {
		text = o.def
	}
	return s.assign(o, text)
}

// assign gives text to an option, and returns any fault with its place.
func (s *settings) assign(o *option, text string) error {
	err := s.expandInto(o, text)
	if err == nil {
		return nil
	}
	if trailingComment.MatchString(text) {
		err = fmt.Errorf("%w (a comment needs a line of its own)", err)
	}
	return s.fault(o, err)
}

func (s *settings) expandInto(o *option, text string) error {
	x := expansion{settings: s, secret: o.secret}
	expanded, err := x.expand(o.group, text)
	if err != nil {
		return err
	}
	if strings.Count(expanded, ",") >= maxItems {
		return fmt.Errorf("the list is over the limit of %d items", maxItems)
	}
	err = o.value.set(expanded)
	if err != nil && x.holdsSecret && !o.secret {
		return errors.New("the value is not valid once its $references are filled in")
	}
	return err
}

// fault gives an error the option's name and place, and keeps it for the report.
func (s *settings) fault(o *option, err error) error {
	e := s.lookup(o)
	if e == nil {
		return fmt.Errorf("%s: %w", o, err)
	}
	if e.refusal == "" {
		e.refusal = err.Error()
	}
	return fmt.Errorf("%s: %s: %w", e.place, o, err)
}

var trailingComment = regexp.MustCompile(`\s[#;]`)
