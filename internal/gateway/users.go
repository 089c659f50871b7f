package gateway

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"

	"github.com/xdg-go/scram"
	"go.yaml.in/yaml/v3"

	"github.com/tierlog/tierlog/internal/topicpattern"
)

// scramIterations is Kafka's default.
const scramIterations = 4096

// Users is who may connect, and what each may read. It keeps no password.
type Users struct {
	byName map[string]*user
	// unknownUser is used for any unknown name, so that such a login fails by the same
	// steps as a wrong password. Its password is random.
	unknownUser *user
	secret      []byte
}

type user struct {
	name    string
	allowed func(topic string) bool
	plain   []byte
	scram   map[string]scram.StoredCredentials // by mechanism
}

func anonymous() *user { return &user{allowed: func(string) bool { return true }} }

type userEntry struct {
	Name     string   `yaml:"name"`
	Password string   `yaml:"password"`
	Topics   []string `yaml:"topics"`
}

// ReadUsers parses a users file. Its errors never quote a password.
func ReadUsers(r io.Reader) (*Users, error) {
	const form = "write users: [{name: alice, password: secret, topics: [orders]}], and put a password with punctuation in quotes"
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
	if len(file.Users) == 0 {
		return nil, errors.New("it has no users: " + form)
	}
	if !errors.Is(decoder.Decode(new(yaml.Node)), io.EOF) {
		return nil, errors.New("it has more than one YAML document: put all users in one list")
	}
	users := &Users{byName: map[string]*user{}, secret: []byte(rand.Text())}
	var err error
	for i, entry := range file.Users {
		switch {
		case entry.Name == "":
			return nil, fmt.Errorf("user number %d has no name", i+1)
		case entry.Password == "":
			return nil, fmt.Errorf("user %q has no password", entry.Name)
		case users.byName[entry.Name] != nil:
			return nil, fmt.Errorf("user %q is there twice", entry.Name)
		}
		users.byName[entry.Name], err = users.newUser(entry)
		if err != nil {
			return nil, fmt.Errorf("user %q: %w", entry.Name, err)
		}
	}
	users.unknownUser, err = users.newUser(userEntry{Password: rand.Text()})
	return users, err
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
	u := &user{name: entry.Name, plain: us.digest(mechanismPlain, entry.Password), scram: map[string]scram.StoredCredentials{}}
	u.allowed = func(topic string) bool {
		return slices.ContainsFunc(patterns, func(p *regexp.Regexp) bool { return p.MatchString(topic) })
	}
	for mechanism, hash := range scramHashes() {
		// Kafka's clients do not apply SASLprep.
		client, err := hash.NewClientUnprepped(entry.Name, entry.Password, "")
		if err != nil {
			return nil, err
		}
		u.scram[mechanism], err = client.GetStoredCredentialsWithError(us.keyFactors(mechanism, entry.Name))
		if err != nil {
			return nil, err
		}
	}
	return u, nil
}

func (us *Users) find(name string) *user {
	if u, ok := us.byName[name]; ok {
		return u
	}
	return us.unknownUser
}

// keyFactors gives a name the same salt at every login, whether or not the user exists.
func (us *Users) keyFactors(mechanism, name string) scram.KeyFactors {
	return scram.KeyFactors{Salt: string(us.digest(mechanism, name)), Iters: scramIterations}
}

func (us *Users) digest(mechanism, text string) []byte {
	mac := hmac.New(sha256.New, us.secret)
	mac.Write([]byte(mechanism + "\x00" + text))
	return mac.Sum(nil)
}
