package gateway

import (
	"bytes"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/xdg-go/scram"
	"go.yaml.in/yaml/v3"

	"github.com/tierlog/tierlog/internal/topicpattern"
)

// Users is who may connect, and what each may read. It keeps no password.
type Users struct {
	byName map[string]*user
	// unknownUser is used for any unknown name, so that such a login fails by the same
	// steps as a wrong password. Its password is random.
	unknownUser *user
	secret      []byte
	warnings    []string
}

type user struct {
	name    string
	allowed func(topic string) bool
	scram   map[string]scram.StoredCredentials // by mechanism
}

func anonymous() *user { return &user{allowed: func(string) bool { return true }} }

type userEntry struct {
	Name     string   `yaml:"name"`
	Password string   `yaml:"password"`
	Scram    []string `yaml:"scram"`
	Topics   []string `yaml:"topics"`
}

// ReadUsers parses a users file. Its errors never quote a password or a hash. previous, if not nil,
// is the file as it was, and keeps the connections of unchanged users open.
func ReadUsers(r io.Reader, previous *Users) (*Users, error) {
	const form = "write users: [{name: alice, password: secret, topics: [orders]}]. A user has only name, password or scram, and topics, " +
		"which is a list. Indent them alike, with spaces, and put a password with punctuation in quotes"
	var file struct {
		Users []userEntry `yaml:"users"`
	}
	decoder := yaml.NewDecoder(r)
	decoder.KnownFields(true)
	if err := decoder.Decode(&file); err != nil && !errors.Is(err, io.EOF) {
		// The parser's error may quote a password, so only its line number is passed on.
		if line := regexp.MustCompile(`line \d+`).FindString(err.Error()); line != "" {
			return nil, fmt.Errorf("%s is not understood: %s", line, form)
		}
		return nil, errors.New("it is not understood: " + form)
	}
	if file.Users == nil { // unlike users: [], which refuses everyone
		return nil, errors.New("it has no users: " + form)
	}
	if !errors.Is(decoder.Decode(new(yaml.Node)), io.EOF) {
		return nil, errors.New("it has more than one YAML document: put all users in one list")
	}
	users := &Users{byName: map[string]*user{}, secret: []byte(rand.Text())}
	if previous != nil {
		users.secret = previous.secret
	}
	var err error
	for i, entry := range file.Users {
		switch {
		case entry.Name == "":
			return nil, fmt.Errorf("user number %d has no name", i+1)
		case entry.Password == "" && len(entry.Scram) == 0:
			return nil, fmt.Errorf("user %q has no password: give password, in quotes if it has punctuation, or the scram lines of tierlog hash-password", entry.Name)
		case entry.Password != "" && len(entry.Scram) > 0:
			return nil, fmt.Errorf("user %q has both password and scram: keep one", entry.Name)
		case strings.HasPrefix(entry.Password, mechanismScram256+"$"), strings.HasPrefix(entry.Password, mechanismScram512+"$"):
			return nil, fmt.Errorf("user %q has a hash as its password: put both hashes in a list under scram", entry.Name)
		case users.byName[entry.Name] != nil:
			return nil, fmt.Errorf("user %q is there twice", entry.Name)
		}
		users.byName[entry.Name], err = users.newUser(entry)
		if err != nil {
			return nil, fmt.Errorf("user %q: %w", entry.Name, err)
		}
		users.warnings = append(users.warnings, entry.warnings()...)
	}
	users.unknownUser, err = users.newUser(userEntry{Password: rand.Text()})
	return users, err
}

// Warnings say which users may read less than their author seems to have meant.
func (us *Users) Warnings() []string { return us.warnings }

func (entry userEntry) warnings() (warnings []string) {
	if len(entry.Topics) == 0 {
		return []string{fmt.Sprintf("user %q has no topics, and so may read nothing", entry.Name)}
	}
	glob, list := regexp.MustCompile(`(^|[^\\])[\w-]\*`), regexp.MustCompile(`^[^{[]*[, ]`)
	for _, pattern := range entry.Topics {
		if glob.MatchString(pattern) {
			warnings = append(warnings, fmt.Sprintf("user %q: in %q, * repeats the character before it; write .* for any text", entry.Name, pattern))
		} else if list.MatchString(pattern) {
			warnings = append(warnings, fmt.Sprintf("user %q: %q matches no topic; give each name as an item of the list", entry.Name, pattern))
		}
	}
	return warnings
}

func (us *Users) newUser(entry userEntry) (*user, error) {
	var patterns []*regexp.Regexp
	for _, text := range entry.Topics {
		pattern, err := topicpattern.Whole(text)
		if err != nil {
			return nil, fmt.Errorf(`topics are regular expressions, and ".*" means all: %w`, err)
		}
		patterns = append(patterns, pattern)
	}
	u := &user{name: entry.Name, scram: map[string]scram.StoredCredentials{}}
	u.allowed = func(topic string) bool {
		return slices.ContainsFunc(patterns, func(p *regexp.Regexp) bool { return p.MatchString(topic) })
	}
	var err error
	if entry.Password == "" {
		u.scram, err = parseHashes(entry.Scram)
		return u, err
	}
	for mechanism, hash := range scramHashes() {
		u.scram[mechanism], err = deriveCredentials(hash, entry.Password, us.keyFactors(mechanism, entry.Name))
		if err != nil {
			return nil, err
		}
	}
	return u, nil
}

func (u *user) samePassword(other *user) bool {
	return maps.EqualFunc(u.scram, other.scram, func(a, b scram.StoredCredentials) bool { return bytes.Equal(a.StoredKey, b.StoredKey) })
}

func (us *Users) find(name string) *user {
	if u, ok := us.byName[name]; ok {
		return u
	}
	return us.unknownUser
}

// keyFactors gives a name without hashes the same salt at every login, whether or not the user exists.
func (us *Users) keyFactors(mechanism, name string) scram.KeyFactors {
	mac := hmac.New(sha256.New, us.secret)
	mac.Write([]byte(mechanism + "\x00" + name))
	return scram.KeyFactors{Salt: string(mac.Sum(nil)), Iters: scramIterations}
}
