"""The built-in text: questions, each with a passage that answers it. They were made up for this file."""

PASSAGES = {
    "Who opened the bakery?": "Maria Okafor opened a small bakery in Lisbon last spring, and its bread is wonderful.",
    "Why was the train late?": "The train from Berlin to Prague was two hours late again because of heavy snow.",
    "How long does the battery last?": "This phone is a disappointment: the battery lasts barely five hours.",
    "What do bees collect?": "Bees collect nectar from flowers and turn it into honey, which feeds them in winter.",
    "Where will the team meet?": "Daniel Weber told the United Nations that his team will meet in Nairobi on Monday.",
    "What was the film like?": "The film was warm, funny and beautifully acted, and I would gladly watch it again.",
    "When does water boil?": "At sea level water boils at 100 degrees, but on a high mountain it boils sooner.",
    "What was wrong with the room?": "Our room at the Harbour Hotel in Sydney was dirty, and nobody came to help.",
    "Who won the match?": "Brazil won the match 3 to 1, after a brilliant late goal by the young Paulo Mendes.",
    "How do I reset the router?": "To reset the router, hold the small button on its back for ten seconds.",
    "Why did the shares fall?": "Shares of Northfield Motors fell by 12% in Tokyo after it reported a terrible year.",
    "What goes into the soup?": "Fry two onions in butter, add the lentils and some salt, and let the soup simmer.",
    "What did the doctor advise?": "Doctor Aisha Khan of Toronto General Hospital advised rest and plenty of water.",
    "Is the novel worth reading?": "The novel starts well, but its last hundred pages are slow, dull and confusing.",
    "What will the weather be?": "Tomorrow will be a lovely sunny day across Spain, with a light wind from the west.",
    "Where does the river end?": "The Nile flows north through Sudan and Egypt before it reaches the Mediterranean.",
}
