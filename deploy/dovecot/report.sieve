require ["vnd.dovecot.pipe", "copy", "imapsieve", "environment", "variables"];
if environment :matches "imap.user" "*" {
  set "user" "${1}";
}
if environment :is "imap.mailbox" "Junk" {
  pipe :copy "stockade-report" ["spam", "${user}"];
# Only the inbox makes a rescue: any other folder may be the trash, under any name.
} elsif environment :is "imap.mailbox" "INBOX" {
  if anyof (environment :is "imap.cause" "COPY", header :is "X-Spam-Flag" "YES") {
    pipe :copy "stockade-report" ["ham", "${user}"];
  } else {
    # An upload does not say where it comes from. If the user had junked it, that is undone.
    pipe :copy "stockade-report" ["forget", "${user}"];
  }
}
