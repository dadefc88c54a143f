package saved

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/internal/source"
)

const (
	// firstAnswerWait is the live Source's head start. Saved state would open a port that has moved, if only for a moment.
	firstAnswerWait = time.Second
	// allAnswersWait is the head start of one that has begun to answer.
	allAnswersWait = 5 * time.Second
	// maxClockStep is how far ahead of the clock a state may be, as that is often off a little after a power cut.
	maxClockStep = time.Hour
)

// owner says for whom a state was saved. It is of use to no one else.
type owner struct {
	Host     string `json:"host"`
	Machine  string `json:"machine"`
	Settings string `json:"settings"`
	// Mark is also on the switch, until another agent runs there.
	Mark string `json:"mark"`
}

func (saved owner) check(now owner) error {
	switch {
	case saved.Host != now.Host:
		return fmt.Errorf("it was saved for host %.255q", saved.Host)
	case saved.Machine != now.Machine:
		return errors.New("it was saved on another machine")
	case saved.Mark != now.Mark:
		return errors.New("the switch lacks its mark, so another agent has run here since, or the switch's database is new")
	case saved.Settings != now.Settings:
		return fmt.Errorf("it was saved under other settings (%.500s)", saved.Settings)
	}
	return nil
}

// ThisMachine returns a digest of the system's and the hardware's ids. One that cannot be read counts as empty.
func ThisMachine() string {
	digest := sha256.New()
	for _, path := range []string{"/etc/machine-id", "/sys/class/dmi/id/product_uuid"} {
		id, _ := os.ReadFile(path)
		digest.Write(id)
	}
	return hex.EncodeToString(digest.Sum(nil))
}

// Load reads the files, given the mark that the switch has. A state that cannot be trusted is set aside.
func (s *Source) Load(mark string) {
	self := owner{Host: s.opts.Host, Machine: s.opts.Machine, Settings: fmt.Sprint(s.opts.Settings, " resources=", s.kinds), Mark: mark}
	log := s.opts.Log.WithField("path", s.opts.Dir)
	found, edits, confirmed, err := s.read(self)
	if err != nil {
		// With a new mark, the old files are of no use even if they stay.
		self.Mark = rand.Text()
		s.journal.open(self, time.Now(), nil)
		if errors.Is(err, fs.ErrNotExist) {
			return
		}
		s.setUnusable(err)
		aside, moveErr := s.journal.files.setAside()
		log.WithError(errors.Join(err, moveErr)).WithField("moved_to", aside).Warn("saved state set aside; ports wait for the source")
		return
	}

	s.journal.open(self, confirmed, edits)
	s.mu.Lock()
	s.state = found
	s.savedAt = confirmed
	s.unanswered.Add(slices.Collect(maps.Keys(s.ports.next))...)
	s.mu.Unlock()
	s.findUsed()
	for id := range s.used.networks {
		s.formerRemotes[id] = source.Remotes{Flood: s.flood.next[id], FDB: s.fdb.next[id]}
	}
	s.live.Keep(slices.Sorted(maps.Keys(s.unanswered))...)
	s.server.followSaved()
	if err := s.checkAge(); err != nil {
		s.setUnusable(err)
		log.WithError(err).Warn("saved state not used; ports wait for the source")
		return
	}
	s.usable = len(s.unanswered) > 0
}

func (s *Source) read(self owner) (found state, edits []edit, confirmed time.Time, err error) {
	h, lists, err := s.journal.files.read()
	if err == nil {
		err = h.check(self)
	}
	if err != nil {
		return found, nil, confirmed, err
	}
	found = newState()
	edits, err = found.restore(lists)
	return found, edits, h.Confirmed, err
}

func (s *Source) setUnusable(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unusable = err
}

func (s *Source) checkAge() error {
	switch age := time.Since(s.savedAt); {
	case age > s.opts.MaxAge:
		return fmt.Errorf("it is %s old; to use it, raise [agent] saved_state_max_age and restart the agent", s.age())
	case age < -maxClockStep:
		return fmt.Errorf("it is dated %s, which is yet to come; set the clock and restart the agent", s.savedAt.Format(time.RFC3339))
	}
	return nil
}

// Mark returns what the switch has to bear for the files to be used at the next start. It is empty while they are
// behind what the agent reads. A Change follows when it changes.
func (s *Source) Mark() string { return s.journal.mark() }

// standIn puts the saved state to use, unless the live Source answers in time.
func (s *Source) standIn(ctx context.Context) {
	began := time.Now()
	for pause, done := firstAnswerWait, false; !done; pause = firstAnswerWait / 10 {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		s.update(func(u *update) {
			s.takeNews(u)
			h := s.live.Health()
			needless := s.ready && len(s.unanswered) == 0
			due := !h.Loading && (!h.Ready || time.Since(began) >= allAnswersWait)
			done = needless || due
			if due && !needless {
				s.use(u, h)
			}
		})
	}
}

func (s *Source) use(u *update, live source.Health) {
	s.opts.Log.WithFields(logrus.Fields{"age": s.age().String(), "ports": len(s.unanswered), "reason": live.Problem}).
		Warn("running on saved state until the source answers")
	u.tell.All = true
	u.shows = append(u.shows, func() {
		s.inUse = true
		s.server.tellSaved()
	})
}
