require ["vnd.dovecot.pipe", "copy", "imapsieve", "environment", "variables"];
if environment :matches "imap.user" "*" {
  set "user" "${1}";
}
if environment :is "imap.mailbox" "Junk" {
  pipe :copy "stockade-report" ["spam", "${user}"];
# Deleting spam does not make it ham.
} elsif not environment :matches "imap.mailbox" ["*Trash*", "*Deleted*", "*Junk*", "*Spam*"] {
  pipe :copy "stockade-report" ["ham", "${user}"];
}
